//! The logic that the server's processes share. None of it needs the kernel, so it is tested on the host.
//!
//! A request goes through the modules in this order: [`resp`] parses it, [`services`] takes it from
//! the [`front`] end to the store, [`commands`] runs it in a [`transaction`] on the [`data`], and its
//! changes go to the [`log`]. `docs/redis-server.md` describes the whole.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod commands;
pub mod data;
mod error;
pub mod front;
mod glob;
pub mod heap;
pub mod log;
pub mod resp;
pub mod services;
#[cfg(test)]
mod testing;
pub mod transaction;

pub use error::{Error, Result};

/// A key, a value or an element. A reply shares it with the keyspace, and so needs no copy.
pub type Bytes = alloc::rc::Rc<[u8]>;
