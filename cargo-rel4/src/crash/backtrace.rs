//! Turns a crash record into a backtrace with function names and lines.

use std::collections::HashMap;
use std::env;
use std::fmt::Write;

use addr2line::FunctionName;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};

use super::fold::{Frame, Treatment, fold};
use crate::executable::{Executable, Function};
use crate::system::System;
use crate::unwind::{self, Registers, Stack};

type DebugInfo<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// A thread's state when it panicked or faulted.
pub struct Crash {
    program: String,
    /// The process's number, which is 0 for the root.
    process: u64,
    registers: Registers,
    stack: Stack,
}

impl Crash {
    pub fn new(program: &str, process: u64, registers: &Registers) -> Self {
        Self {
            program: program.into(),
            process,
            registers: *registers,
            stack: Stack::new(),
        }
    }

    pub fn add_stack(&mut self, address: u64, words: &[u64]) {
        let addresses = (address..=u64::MAX).step_by(size_of::<u64>());
        self.stack.extend(addresses.zip(words.iter().copied()));
    }

    pub fn backtrace(&self, system: &System) -> String {
        let Some(file) = system.program(&self.program) else {
            return format!("no backtrace: `{}` is not in the image\n", self.program);
        };
        let functions = file.functions();
        let debug_info = load_debug_info(file);

        let addresses = unwind::walk(file, &functions, self.registers, &self.stack);
        let mut calls_at = HashMap::new();
        for &address in &addresses {
            calls_at.entry(address).or_insert_with(|| {
                let symbol = Function::at(&functions, address).map(|function| function.symbol);
                describe(debug_info.as_ref(), address, symbol)
            });
        }
        let frames = Vec::from_iter(addresses.iter().flat_map(|address| &calls_at[address]));
        let title = match self.process {
            0 => self.program.clone(),
            child => format!("{} (child {child})", self.program),
        };
        format!("stack backtrace of {title}:\n{}", list(&frames))
    }
}

fn list(frames: &[&Frame]) -> String {
    let is_full = env::var_os("RUST_BACKTRACE").is_some_and(|style| style == "full");
    let (mut text, mut start) = (String::new(), 0);
    for run in fold(frames, is_full).chunk_by(PartialEq::eq) {
        let count = run.len();
        match run[0] {
            Treatment::Repeat => _ = writeln!(text, "      [{count} more of the same]"),
            Treatment::Runtime => _ = writeln!(text, "      [{count} in the runtime]"),
            Treatment::Show => {
                for (number, frame) in frames.iter().enumerate().skip(start).take(count) {
                    _ = writeln!(text, "{number:4}: {}", frame.name);
                    if let Some((file, line)) = &frame.place {
                        _ = writeln!(text, "             at {file}:{line}");
                    }
                }
            }
        }
        start += count;
    }
    text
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

/// The name and the source line of each call that was inlined at `address`, and then of its function.
fn describe(debug_info: Option<&DebugInfo>, address: u64, symbol: Option<&str>) -> Vec<Frame> {
    let mut calls = Vec::new();
    let mut frames = debug_info.and_then(|info| info.find_frames(address).skip_all_loads().ok());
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
