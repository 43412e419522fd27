//! Turns a crash record into a backtrace with function names and lines.

use std::collections::HashMap;
use std::env;
use std::fmt::Write;

use super::fold::{Treatment, fold};
use crate::symbols::{Frame, Symbols};
use crate::system::System;
use crate::unwind::{Registers, Stack, Unwinder};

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
        let addresses = Unwinder::new(file).walk(self.registers, &self.stack);
        let (symbols, mut calls_at) = (Symbols::new(file), HashMap::new());
        for &address in &addresses {
            (calls_at.entry(address)).or_insert_with(|| symbols.describe(address));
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
