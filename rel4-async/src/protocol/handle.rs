//! What a process asks of the broker about shared memory, and about what its messages carry.
//!
//! A *handle* is a process's right to something that the broker keeps: shared memory, a mapping of it,
//! or connecting to a server. A *transfer* is a list of such rights and of capabilities, on its way
//! through a channel.

use super::Id;
use crate::channel::{Options, Side};
use alloc::format;
use alloc::string::String;
use core::num::NonZeroU16;
use serde::{Deserialize, Serialize};

/// The most items in one transfer.
pub const MAX_TRANSFER: usize = 16;
/// The most handles that one process can have.
pub const MAX_HANDLES: usize = 4096;

/// Each is answered with the type in its comment, or with `()`. `side` is the sender of a transfer.
#[derive(Serialize, Deserialize)]
pub enum HandleRequest<'a> {
    /// `Id` of the handle.
    CreateMemory { bytes: usize },
    /// `Id` of the mapping's handle.
    Map {
        memory: Id,
        address: usize,
        is_writable: bool,
    },
    /// `Id` of a listener that has no name of its own, and that of a handle for connecting to it.
    Listen { thread: Id, options: Options },
    /// `Option<Item>`: the shared memory that the parent has granted under this name.
    Granted { name: &'a str },
    /// It may come twice.
    Drop { handle: Id },
    /// The ticket. Adds to a transfer, which is a new one if there is no ticket yet.
    Put {
        channel: Id,
        side: Side,
        ticket: Option<NonZeroU16>,
        #[serde(borrow)]
        source: Source<'a>,
    },
    /// `Item`, and whether there are more. A capability goes to `slot`.
    Take {
        channel: Id,
        side: Side,
        ticket: NonZeroU16,
        slot: usize,
    },
    /// Ends a transfer, from either end.
    Discard {
        channel: Id,
        side: Side,
        ticket: NonZeroU16,
    },
}

/// What is put in a transfer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Source<'a> {
    /// It is moved out of this slot.
    Capability(usize),
    /// The same right as this handle's, and for memory at most this access.
    Handle { handle: Id, is_writable: bool },
    /// The right to connect to this name.
    Server(&'a str),
}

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
