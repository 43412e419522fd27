//! From `_start` to the program's `main`.
//!
//! The thread that the kernel or the parent starts sets up memory, starts `main` on a thread like
//! any other, and stays behind as the [`monitor`] of their faults.
#![allow(unsafe_code)]

pub mod child;
mod crash;
pub mod dump;
mod monitor;
mod program;
pub mod roll;
pub mod root;
pub mod watchdog;

pub use monitor::{IGNORED_FAULT, TIME_UP};
pub use program::{Main, Termination};

use crate::cap::{Endpoint, Tcb, UintrControl};
use crate::thread::{self, Backend};
use crate::{Result, blocking, memory};
use alloc::vec::Vec;
use rel4_sys::boot_info::slot;
use serde::{Deserialize, Serialize};
use spin::Once;

/// Its maximum controlled priority is the process's ceiling.
pub const INITIAL_TCB: Tcb = Tcb(slot::TCB);

/// What is the same for every process.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Machine {
    pub cores: usize,
    /// Whether the kernel is ours, and says so.
    pub extensions: bool,
    /// Whether the tool reads the console, and puts the pieces of each dump together.
    pub decodes_dumps: bool,
    pub clock: crate::time::Clock,
}

pub struct Process {
    pub arguments: Vec<&'static str>,
    /// The names and slots of the capabilities that the parent has granted.
    pub grants: Vec<(&'static str, usize)>,
    /// Those of the main thread.
    pub core: usize,
    pub priority: u8,
    pub backend: Backend,
    pub uintr_control: Option<UintrControl>,
    pub faults: Endpoint,
    pub broker: Endpoint,
}

static MACHINE: Once<Machine> = Once::new();
static PROCESS: Once<Process> = Once::new();

#[inline]
pub fn machine() -> &'static Machine {
    MACHINE
        .get()
        .expect("this needs the kernel: run the program with cargo-rel4")
}

/// False until the kernel has been asked, so that the earliest panic can be printed.
pub fn has_extensions() -> bool {
    MACHINE.get().is_some_and(|machine| machine.extensions)
}

pub fn process() -> &'static Process {
    PROCESS
        .get()
        .expect("this needs the kernel: run the program with cargo-rel4")
}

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

/// Makes the heap and the locks, once the allocators have their slots and memory.
async fn set_up_memory() -> Result<()> {
    memory::grow_heap(program::main().heap.unwrap_or(0))?;
    memory::share_between_threads().await?;
    thread::share_between_threads().await
}

/// Runs `set_up`, which fills in the process's record, and then the program.
fn run(set_up: impl Future<Output = Result<()>>) -> ! {
    crate::console::install_logger();
    let started = blocking(async {
        set_up.await?;
        let main = program::main();
        let builder = thread::Builder::new()
            .name("main")
            .stack(main.stack.unwrap_or(thread::DEFAULT_STACK));
        let (thread, parts) = builder.build_with_runtime().await?;
        let parts = parts.register()?;
        // The runtime ends first, so that what the tasks had sent reaches their peers.
        thread.start(alloc::boxed::Box::new(move || {
            crate::process::exit(crate::runtime::run(parts, main.run))
        }))?;
        Ok::<_, crate::Error>(thread)
    });
    match started {
        Ok(_main_thread) => monitor::run(),
        Err(error @ crate::Error::OutOf(crate::Resource::Memory)) => panic!(
            "cannot start: {error}: lower `heap` or `stack` in #[rel4::main], or give it more memory"
        ),
        Err(error) => panic!("cannot start: {error}"),
    }
}
