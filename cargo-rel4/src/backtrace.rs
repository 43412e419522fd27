//! Turns a crash record into a backtrace with function names and lines.

use std::collections::HashMap;
use std::fmt::Write;

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian};
use elf::abi::STT_FUNC;

use crate::executable::Executable;
use crate::system::System;
use crate::unwind::{self, PC, Registers};

type DebugInfo<'a> = addr2line::Context<EndianSlice<'a, LittleEndian>>;

/// A thread's state when it panicked or faulted.
pub struct Crash {
    program: String,
    registers: Registers,
    /// Words by their address. The guest leaves out those that cannot lead to a caller.
    stack: HashMap<u64, u64>,
}

struct Function<'a> {
    start: u64,
    end: u64,
    symbol: &'a str,
}

impl Crash {
    pub fn new(program: &str, registers: &Registers) -> Self {
        Self {
            program: program.into(),
            registers: *registers,
            stack: HashMap::new(),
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
        let functions = file
            .symbols()
            .filter(|(_, symbol)| symbol.st_symtype() == STT_FUNC);
        let functions = Vec::from_iter(functions.map(|(name, symbol)| Function {
            start: symbol.st_value,
            end: symbol.st_value.saturating_add(symbol.st_size),
            symbol: name,
        }));
        let function_at = |address| {
            (functions.iter()).find(|function| (function.start..function.end).contains(&address))
        };
        let debug_info = load_debug_info(file);

        let mut text = format!("stack backtrace of {}:\n", self.program);
        let mut number = 0;
        let addresses = self.walk(file, |address| Some(function_at(address)?.start));
        for run in addresses.chunk_by(PartialEq::eq) {
            let symbol = function_at(run[0]).map(|function| function.symbol);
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

    /// An address within the current instruction of each frame, the innermost first.
    fn walk(&self, file: &Executable, function_start: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
        let read_stack = |address| self.stack.get(&address).copied().unwrap_or(0);
        let mut frame = self.registers;
        let mut address = frame[PC];
        let mut addresses = vec![address];
        // Every frame but the first takes a word of stack, which bounds the walk over a corrupt one.
        while addresses.len() <= self.stack.len() + 1
            && let Some(caller) =
                unwind::caller(file, &frame, address, function_start(address), read_stack)
            && file.extent().contains(&caller[PC])
        {
            frame = caller;
            // The return address may belong to the next line, or the next function.
            address = frame[PC] - 1;
            addresses.push(address);
        }
        addresses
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

/// The name and the source line of each call that was inlined at `address`, and then of its function.
fn describe(
    debug_info: Option<&DebugInfo>,
    address: u64,
    symbol: Option<&str>,
) -> Vec<(String, Option<String>)> {
    let mut calls = Vec::new();
    let mut frames = debug_info.and_then(|info| info.find_frames(address).skip_all_loads().ok());
    while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
        let name = frame
            .function
            .and_then(|name| Some(name.demangle().ok()?.into_owned()));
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
