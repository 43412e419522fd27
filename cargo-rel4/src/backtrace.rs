//! Turns a crash record into a backtrace with function names and lines.

use std::fmt::Write;

use addr2line::FunctionName;
use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};

use crate::executable::{Executable, Function};
use crate::system::System;
use crate::unwind::{self, Registers, Stack};

type DebugInfo<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// A thread's state when it panicked or faulted.
pub struct Crash {
    program: String,
    registers: Registers,
    stack: Stack,
}

impl Crash {
    pub fn new(program: &str, registers: &Registers) -> Self {
        Self {
            program: program.into(),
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

        let mut text = format!("stack backtrace of {}:\n", self.program);
        let mut number = 0;
        let addresses = unwind::walk(file, &functions, self.registers, &self.stack);
        for run in addresses.chunk_by(PartialEq::eq) {
            let symbol = Function::at(&functions, run[0]).map(|function| function.symbol);
            for (name, place) in describe(debug_info.as_ref(), run[0], symbol) {
                let _ = writeln!(text, "{number:4}: {name}");
                if let Some(place) = place {
                    let _ = writeln!(text, "             at {place}");
                }
                number += 1;
            }
            if run.len() > 1 {
                let _ = writeln!(text, "      [{} more of the same]", run.len() - 1);
            }
        }
        text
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

/// The name and the source line of each call that was inlined at `address`, and then of its function.
fn describe(
    debug_info: Option<&DebugInfo>,
    address: u64,
    symbol: Option<&str>,
) -> Vec<(String, Option<String>)> {
    let mut calls = Vec::new();
    let mut frames = debug_info.and_then(|info| info.find_frames(address).skip_all_loads().ok());
    while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
        let name = frame.function.and_then(|name| readable(&name));
        let place =
            (frame.location).and_then(|place| Some(format!("{}:{}", place.file?, place.line?)));
        calls.push((name.unwrap_or_else(|| format!("{address:#x}")), place));
    }
    if calls.is_empty() {
        calls.push((format!("{address:#x}"), None));
    }
    // Line tables alone give a function's name without its path.
    if let (Some(symbol), Some((name, _))) = (symbol, calls.last_mut()) {
        *name = addr2line::demangle_auto(symbol.into(), None).into_owned();
    }
    calls
}
