//! One executor per thread: tasks, eight priorities, timers and join handles.
//!
//! The executor knows no kernel and has no loop of its own. Its owner drives it a turn at a time,
//! looks after rings and interrupts between turns, and decides how to sleep.
//!
//! ```
//! use rel4_executor::{Executor, Platform, Priority, yield_now};
//!
//! struct Host;
//!
//! thread_local! {
//!     static EXECUTOR: &'static Executor<Host> = {
//!         let thread = std::thread::current();
//!         Box::leak(Box::new(Executor::new(move || thread.unpark())))
//!     };
//! }
//!
//! // SAFETY: each thread gets its own executor, and no signal handler wakes a task.
//! unsafe impl Platform for Host {
//!     fn current() -> Option<&'static Executor<Self>> {
//!         EXECUTOR.try_with(|executor| *executor).ok()
//!     }
//!
//!     fn now() -> u64 {
//!         0 // This program sets no timers.
//!     }
//! }
//!
//! let executor = Host::current().unwrap();
//! let task = executor.spawn(Priority::DEFAULT, yield_now());
//! loop {
//!     executor.run_turn();
//!     if task.is_finished() {
//!         break;
//!     }
//!     if executor.prepare_sleep() {
//!         std::thread::park();
//!         executor.end_sleep();
//!     }
//! }
//! assert_eq!(executor.polls(), 2);
//! ```
//!
//! Tasks need not be `Send`, yet their wakers work from any thread. Nothing here waits for another
//! thread, so threads of different priorities can share a core.

#![no_std]

extern crate alloc;

mod executor;
mod inbox;
mod join;
mod observer;
mod priority;
mod ready;
mod shared;
mod sleep;
mod task;
mod timers;
mod waker;
mod yielding;

#[cfg(not(rel4_loom))]
use core::sync::atomic;
#[cfg(rel4_loom)]
use loom::sync::atomic;

pub use executor::{Executor, Platform};
pub use join::{Aborted, JoinHandle};
pub use observer::Observer;
pub use priority::Priority;
pub use sleep::{Elapsed, Sleep, Timeout};
pub use task::TaskInfo;
pub use waker::LocalWaker;
pub use yielding::yield_now;
