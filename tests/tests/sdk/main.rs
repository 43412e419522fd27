//! Async syscalls, memory, threads, timers and user interrupts.
#![no_std]
#![no_main]

extern crate alloc;

mod arguments;
mod batching;
mod date;
mod embassy_time;
mod exits;
mod faults;
#[cfg(target_arch = "riscv64")]
mod foreign;
mod invocations;
mod limits;
mod locals;
mod memory;
mod random;
mod support;
mod tasks;
mod threads;
#[cfg(target_arch = "riscv64")]
mod uintc;
mod uintr;
mod versions;
mod workers;
