//! Async syscalls, memory, threads, timers and user interrupts.
#![no_std]
#![no_main]

extern crate alloc;

mod batching;
mod invocations;
mod support;
