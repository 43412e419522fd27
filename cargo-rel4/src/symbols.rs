//! The names and source lines of a program's addresses.

use addr2line::FunctionName;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};

use crate::executable::{Executable, Function};

type DebugInfo<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// A call, which may have been inlined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub name: String,
    /// Its source file and line.
    pub place: Option<(String, u32)>,
}

impl Frame {
    /// Whether it is in Rust's own libraries.
    pub fn is_in_rust(&self) -> bool {
        let is_library = |file: &str| file.starts_with("/rustc/") || file.contains("/rustlib/src/");
        self.place
            .as_ref()
            .is_some_and(|(file, _)| is_library(file))
    }
}

pub struct Symbols<'a> {
    functions: Vec<Function<'a>>,
    debug_info: Option<DebugInfo<'a>>,
}

impl<'a> Symbols<'a> {
    pub fn new(file: &'a Executable) -> Self {
        Self {
            functions: file.functions(),
            debug_info: load_debug_info(file),
        }
    }

    /// The name and the source line of each call that was inlined at `address`, and then of its function.
    pub fn describe(&self, address: u64) -> Vec<Frame> {
        let symbol = Function::at(&self.functions, address).map(|function| function.symbol);
        let mut calls = Vec::new();
        let mut frames = self
            .debug_info
            .as_ref()
            .and_then(|info| info.find_frames(address).skip_all_loads().ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let name = frame.function.and_then(|name| readable(&name));
            let place = (frame.location).and_then(|place| Some((place.file?.into(), place.line?)));
            let name = name.unwrap_or_else(|| format!("{address:#x}"));
            calls.push(Frame { name, place });
        }
        if calls.is_empty() {
            let name = format!("{address:#x}");
            calls.push(Frame { name, place: None });
        }
        // Line tables alone give a function's name without its path.
        if let (Some(symbol), Some(Frame { name, .. })) = (symbol, calls.last_mut()) {
            *name = addr2line::demangle_auto(symbol.into(), None).into_owned();
        }
        calls
    }
}

fn load_debug_info(file: &Executable) -> Option<DebugInfo<'_>> {
    let dwarf = Dwarf::load(|section| {
        let bytes = file
            .section(section.name())
            .map_or(&[][..], |(_, bytes)| bytes);
        Ok::<_, ()>(EndianSlice::new(bytes, LittleEndian))
    });
    DebugInfo::from_dwarf(dwarf.ok()?).ok()
}

fn readable(name: &FunctionName<EndianSlice<LittleEndian>>) -> Option<String> {
    let raw = name.raw_name().ok()?;
    // With line tables alone the name is not mangled, and its generic arguments can fill a screen.
    let plain = || raw.split('<').next().map(Into::into);
    addr2line::demangle(&raw, addr2line::gimli::DW_LANG_Rust).or_else(plain)
}
