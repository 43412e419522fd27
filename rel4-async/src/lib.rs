//! Async syscalls and IPC for programs on an seL4-compatible kernel.
//!
//! A task writes its request to a ring that it shares with the kernel or with a server, and
//! suspends. The other side drains the ring in batches, and rings a user-level interrupt only if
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

extern crate alloc;
#[cfg(not(target_os = "none"))]
extern crate std;

mod bitmap;
mod boot;
mod broker;
pub mod cap;
pub mod console;
pub mod device;
mod env;
mod error;
mod explain;
mod identity;
pub mod ipc;
mod lock;
pub mod memory;
pub mod process;
mod runtime;
pub mod sel4;
mod service;
mod stats;
pub mod syscall;
pub mod task;
pub mod testing;
pub mod thread;
pub mod time;

pub use boot::Termination;
pub use env::Env;
pub use error::{Error, Resource, Result};
pub use rel4_async_macros::{main, service, test};
pub use rel4_sys::error::{KernelError, LookupFailure};
pub use stats::{Stats, stats};
pub use syscall::blocking;
pub use task::spawn;
pub use thread::spawn_blocking;

/// What the macros expand to. It is no part of the API.
#[doc(hidden)]
pub mod __private {
    use futures_util::future::LocalBoxFuture;

    pub use crate::boot::Main;
    pub use crate::console::print;
    pub use crate::testing::Test;

    pub mod service {
        pub use crate::service::{Call, Dispatch, Stub, serve};
    }

    pub fn boxed<F: Future<Output: crate::Termination> + 'static>(
        main: impl FnOnce(crate::Env) -> F,
    ) -> LocalBoxFuture<'static, u8> {
        alloc::boxed::Box::pin(futures_util::FutureExt::map(
            main(crate::Env::get()),
            crate::Termination::report,
        ))
    }
}
