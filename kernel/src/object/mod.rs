//! Kernel objects and the structures that link them.
//!
//! Objects are shared and every field is a `Cell`. That is safe because an object is reached only
//! by a [`Ref`](reference::Ref), which comes from state behind the kernel lock and cannot be sent.

pub mod cap;
pub mod lock;
pub mod lookup;
pub mod memory;
pub mod operation;
pub mod queue;
pub mod reference;
pub mod refills;
pub mod sched_context;
pub mod slot;
pub mod table;
pub mod thread;
pub mod thread_mcs;
pub mod uintc;
pub mod wait_list;
pub mod waiter;

use core::sync::atomic;
