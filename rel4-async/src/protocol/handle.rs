//! What a process asks of the broker about shared memory, and about what its messages carry.
//!
//! A *handle* is a process's right to something that the broker keeps: shared memory, a mapping of it,
//! or connecting to a server. A *transfer* is a list of such rights and of capabilities, on its way
//! through a channel.

use super::Id;
use alloc::format;
use alloc::string::String;
use serde::{Deserialize, Serialize};

pub use rel4_sys::protocol::broker::Source;

/// The most items in one transfer.
pub const MAX_TRANSFER: usize = 16;
/// The most handles that one process can have.
pub const MAX_HANDLES: usize = 4096;

/// What is taken from one.
#[derive(Serialize, Deserialize)]
pub enum Item {
    Capability,
    Memory {
        handle: Id,
        bytes: usize,
        is_writable: bool,
    },
    Server {
        handle: Id,
        name: String,
    },
}

const GENERATED: char = '\0';

/// What clients connect to for a listener that has no name of its own.
pub fn generated_name(listener: Id) -> String {
    format!("{GENERATED}{listener}")
}

pub fn is_generated(name: &str) -> bool {
    name.starts_with(GENERATED)
}
