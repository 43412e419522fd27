//! The log of syscalls, and of those that are missing.

use crate::abi::*;
use crate::process::task::Task;
use crate::syscalls::{missing_name, signature};
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use rel4::foreign::Syscall;

/// Linux's numbers are below this. Any other is no syscall that could be missing.
const NUMBERS: usize = 512;

rel4::thread_local! {
    static REPORTED: RefCell<BTreeSet<usize>> = RefCell::default();
}

/// Logs each number once.
#[cold]
pub fn report_missing(task: &Task, number: usize) -> Result {
    if number < NUMBERS && REPORTED.with_borrow_mut(|reported| reported.insert(number)) {
        let (call, name) = (missing_name(number), task.name.get());
        log::warn!(
            "the syscall {call}, which `{}` has made, is not implemented",
            name_in(&name).escape_ascii()
        );
    }
    Err(ENOSYS)
}

pub async fn describe(task: &Task, syscall: &Syscall) -> String {
    let Some(signature) = signature(syscall.number) else {
        return format!("syscall {}", missing_name(syscall.number));
    };
    let mut arguments = Vec::new();
    for (kind, value) in signature.arguments.chars().zip(syscall.arguments) {
        arguments.push(match kind {
            'd' => format!("{}", value as i32),
            'n' => format!("{}", value as isize),
            's' if let Ok(text) = task.user.with_pages(|| task.user.read_path(value)).await => {
                format!("\"{}\"", text.escape_ascii())
            }
            _ => format!("{value:#x}"),
        });
    }
    format!("{}({})", signature.name, arguments.join(", "))
}

pub fn report(task: &Task, call: &str, result: Result) {
    let result = match result {
        _ if task.is_killed.get() => "?".into(),
        Ok(value @ ..0x1_0000) => format!("{value}"),
        Ok(value) => format!("{value:#x}"),
        Err(error) => format!("-1 {error:?}"),
    };
    rel4::println!("[{}] {call} = {result}", task.id.get());
}

pub fn report_signal(task: &Task, signal: u32) {
    rel4::println!("[{}] takes the signal {signal}", task.id.get());
}

pub fn report_end(task: &Task) {
    match task
        .process
        .status
        .get()
        .filter(|_| task.process.has_ended())
    {
        Some(status) if status & 0x7f != 0 => {
            rel4::println!("[{}] killed by the signal {status}", task.id.get())
        }
        Some(status) => rel4::println!("[{}] exited with {}", task.id.get(), status >> 8),
        None => {}
    }
}
