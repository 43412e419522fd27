//! The resources that errors name, the broker's too.

use core::fmt;
use serde::{Deserialize, Serialize};

/// Something that a program can run out of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Resource {
    /// Untyped memory.
    Memory,
    /// Capability slots.
    Slots,
    /// Virtual addresses.
    Addresses,
    /// A thread's user-interrupt vectors.
    Vectors,
    /// The channels that one process may have open.
    Channels,
    /// The names that one process may serve.
    Names,
    /// The threads with a runtime that one process may have.
    Threads,
    /// Processes: the descendants that a parent allows, or the kernel's address spaces.
    Processes,
    /// The room for buffers at one end of a channel.
    Buffers,
    /// The guest interrupt files of one core.
    GuestFiles,
    /// The streams that one client of a service may have open.
    Streams,
    /// The shared memory, mappings of it, and handles in messages that one process may have.
    Handles,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "memory",
            Self::Slots => "capability slots",
            Self::Addresses => "virtual addresses",
            Self::Vectors => "interrupt vectors",
            Self::Channels => "channels",
            Self::Buffers => "channel buffers",
            Self::Names => "service names",
            Self::Threads => "threads",
            Self::Processes => "processes",
            Self::GuestFiles => "guest interrupt files",
            Self::Streams => "streams",
            Self::Handles => "handles for shared memory and for what messages carry",
        })
    }
}
