//! Async syscalls and IPC for programs on an seL4-compatible kernel.
//!
//! A task writes its request to a ring that it shares with the kernel or with a server, and
//! suspends. The other side drains the ring in batches, and sends a user-level interrupt only if
//! this thread has gone to sleep. Under load nobody traps.
//!
//! ```no_run
//! # mod program {
//! use rel4::cap::{Frame, Rights};
//!
//! #[rel4::main]
//! async fn main(env: rel4::Env) -> rel4::Result<()> {
//!     let frame = env.allocate::<Frame>().await?;
//!     rel4::memory::map_tables(0x1000_0000, 4096).await?;
//!     frame.page_map(env.vspace(), 0x1000_0000, Rights::READ_WRITE).await?;
//!     rel4::println!("mapped {:#x}", frame.page_get_address().await?);
//!     Ok(())
//! }
//! # }
//! ```
//!
//! The crate also builds for the host, where [services](macro@service) can be tested in one process.
#![no_std]
// `__models` exposes internals, which the lints for a public API do not concern.
#![cfg_attr(rel4_loom, allow(missing_docs, clippy::new_without_default))]

extern crate alloc;
#[cfg(not(target_os = "none"))]
extern crate std;

// The layers, from the bottom up: each imports only from those before it. `docs/architecture.md` has
// their jobs, and a test of `xtask` keeps to this order.
mod base;

pub mod sync;

mod local;

pub mod task;

pub mod time;

pub mod random;

mod reactor;

pub mod syscall;

pub mod console;

pub mod cap;

pub mod memory;

mod operation;

pub mod device;

mod channel;

mod protocol;

pub mod ipc;

pub mod service;

mod report;
mod trace;

mod runtime;

pub mod thread;

#[cfg(all(feature = "embassy-time", target_os = "none"))]
mod embassy_time;

pub mod sel4;

pub mod foreign;

mod loader;

mod broker;

pub mod process;

mod watchdog;

mod env;

mod stats;

pub mod testing;

mod start;

pub use base::error::{Error, Resource, Result};
pub use env::Env;
pub use rel4_async_macros::{main, service, test};
pub use rel4_sys::error::{KernelError, LookupFailure};
pub use start::Termination;
pub use stats::{Stats, stats};
pub use syscall::blocking;
pub use task::spawn;
pub use thread::spawn_blocking;

/// What the macros expand to, and what `rel4-net` shares. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::base::copy::copy;
    pub use crate::console::print;
    pub use crate::start::{Main, boxed, future_bytes};
    pub use crate::testing::Test;
    pub use serde;

    pub mod service {
        pub use crate::service::{Call, Dispatch, Kind, Spec, Stub, serve};
    }
}

/// What the loom models in `tests/models` run. It is no part of the API.
#[cfg(rel4_loom)]
#[doc(hidden)]
pub mod __models {
    pub use crate::base::clock::Clock;
    pub use crate::base::facts::{MACHINE, Machine};
    pub use crate::base::thread::{DEFAULT_PRIORITY, Thread};

    pub mod reactor {
        pub use crate::reactor::{Reactor, ThreadWaker, current, run, vectors};
    }

    pub mod syscall {
        pub use crate::syscall::batch::Batch;
        pub use crate::syscall::invocation::Invocation;
        pub use crate::syscall::queue::{Actions, Queue};
    }

    pub mod channel {
        pub use crate::channel::{Call, Calls, Channel, Channels, Inbox, Layout};
        pub use crate::channel::{Link, Memory, Role, Served, Side};
    }
}
