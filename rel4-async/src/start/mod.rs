//! From `_start` to the program's `main`.
//!
//! The thread that the kernel or the parent starts sets up memory and the process's facts, starts
//! `main` on a thread like any other, and stays behind as the [`monitor`] of their faults.
#![allow(unsafe_code)]

mod child;
mod crash;
mod cspace;
mod mcs;
mod monitor;
mod program;
mod root;

pub use program::{Main, Termination, boxed, future_bytes};

use crate::base::task::stack_for_future;
use crate::base::thread::INITIAL;
use crate::cap::{Capability, INITIAL_TCB, Notification};
use crate::syscall::blocking;
use crate::{Error, Resource, Result, console, memory, process, thread, trace};

#[cfg(target_os = "none")]
core::arch::global_asm!(
    ".pushsection .text._start, \"ax\"",
    ".globl _start",
    "_start:",
    "la sp, 1f",
    "tail {start}",
    ".popsection",
    ".pushsection .bss.initial_stack, \"aw\", @nobits",
    ".balign 16",
    ".zero {size}",
    "1:",
    ".popsection",
    start = sym start,
    // It has no guard page, and unoptimised start-up code needs over 64 KiB.
    size = const if cfg!(debug_assertions) { 256 << 10 } else { 64 << 10 },
);

/// # Safety
/// The root gets BootInfo and 0, and a child its start-up record and that record's length.
#[cfg_attr(not(target_os = "none"), expect(dead_code))]
unsafe extern "C" fn start(address: usize, length: usize) -> ! {
    // SAFETY: the caller's promise is the same.
    unsafe {
        if length == 0 {
            root::start(address)
        } else {
            child::start(address, length)
        }
    }
}

/// Makes the heap, and lets this thread wait for a lock.
async fn set_up_heap() -> Result<()> {
    memory::grow_heap(program::main().heap.unwrap_or(0))?;
    let parker = memory::allocate_for_sdk::<Notification>().await?.leak();
    INITIAL.parker.use_notification(parker.cptr());
    Ok(())
}

/// Runs `set_up`, which fills in the process's facts, and then the program.
fn run(set_up: impl Future<Output = Result<()>>) -> ! {
    console::install_logger();
    let started = blocking(async {
        set_up.await?;
        trace::name_thread("monitor", INITIAL_TCB.cptr());
        let main = program::main();
        let stack = main.stack.unwrap_or(thread::DEFAULT_STACK);
        let stack = stack.saturating_add(stack_for_future((main.future_bytes)()));
        let builder = thread::Builder::new().name("main").stack(stack);
        // The runtime ends first, so that what the tasks had sent reaches their peers.
        (builder.start_runtime::<_, ()>(true, main.run, |status| process::exit(status))).await
    });
    match started {
        Ok(_main_thread) => monitor::run(),
        Err(error @ Error::OutOf(Resource::Memory)) => panic!(
            "cannot start: {error}: lower `heap` or `stack` in #[rel4::main], or give it more memory"
        ),
        Err(error) => panic!("cannot start: {error}"),
    }
}
