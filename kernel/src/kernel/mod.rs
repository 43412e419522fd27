//! What the kernel does when it is entered.
//!
//! Nearly everything is a method of [`Kernel`], the view that the core holding the lock has.

mod batch;
mod cancellation;
mod check;
mod debug;
pub mod deletion;
mod fastpath;
mod fault;
mod interrupt;
mod ipc;
pub mod irq;
mod lock;
mod notification;
pub mod preemption;
mod scheduler;
mod sleep;
mod space;
mod state;
mod switch;
mod syscall;
mod threads;
mod timer;
pub mod trap;
mod uintr;
mod worker;

pub use state::{Core, Kernel};
