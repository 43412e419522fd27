//! Running programs of another system's ABI, such as Linux's. `rel4-linux` is built on this.
//!
//! A [`Host`] makes address spaces and threads whose every syscall and fault becomes an [`Event`] for
//! a task. Such a thread has no capability that it could use, so it can forge nothing.
//!
//! All of it belongs to one thread of the root, and needs our kernel's extensions.
//!
//! # Order
//! A change to a [`Space`] is queued, so that many share a kernel entry. It takes effect before any
//! [`Thread`] is resumed, before a [`Page`] is used again, and at [`Host::flush`].
#![allow(unsafe_code)]

mod alarm;
mod host;
mod page;
mod receiver;
mod space;
mod thread;

pub use host::Host;
pub use page::Page;
pub use receiver::{Event, Syscall};
pub use space::{PageRights, Space};
pub use thread::{Registers, Thread};
