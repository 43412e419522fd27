//! The size of a channel, and where its parts lie in its memory.

use super::wire::ENTRY_WORDS;
use crate::{Error, Result};
use rel4_sys::PAGE_SIZE;
use rel4_sys::ring::PairLayout;
use serde::{Deserialize, Serialize};

/// Buffers are made of blocks of this many bytes.
pub const BLOCK: usize = 256;

/// A server's settings for each of its channels.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Options {
    pub(crate) capacity: usize,
    pub(crate) buffer_bytes: usize,
    pub(crate) protocol: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// The defaults.
    pub const fn new() -> Self {
        Self {
            capacity: 256,
            buffer_bytes: 64 << 10,
            protocol: 0,
        }
    }

    /// How many requests a client can have unanswered before the next one waits: a power of two
    /// from 2 to 4096, and 256 by default.
    pub const fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// The bytes that each end has for its buffers, and so the largest buffer: a power of two from
    /// 4 KiB to 4 MiB, and 64 KiB by default.
    pub const fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self {
            buffer_bytes,
            ..self
        }
    }

    /// A number that clients must [present](crate::ipc::Client::connect_with); 0 by default.
    pub const fn protocol(self, protocol: u64) -> Self {
        Self { protocol, ..self }
    }

    pub(crate) fn check(self) -> Result<()> {
        if !(self.capacity.is_power_of_two() && (2..=4096).contains(&self.capacity)) {
            return Err(Error::InvalidInput(
                "a channel's capacity is a power of two from 2 to 4096",
            ));
        }
        if !(self.buffer_bytes.is_power_of_two()
            && (PAGE_SIZE..=4 << 20).contains(&self.buffer_bytes))
        {
            return Err(Error::InvalidInput(
                "a channel's buffer bytes are a power of two from 4 KiB to 4 MiB",
            ));
        }
        Ok(())
    }
}

/// In order: the message rings, the rings that give buffers back, the client's blocks, the server's.
#[derive(Clone, Copy)]
pub struct Layout {
    pub messages: PairLayout<ENTRY_WORDS, ENTRY_WORDS>,
    /// With an entry for every block, so that they cannot fill up.
    pub returns: PairLayout<1, 1>,
    pub capacity: usize,
    /// Of each end.
    pub blocks: usize,
}

impl Layout {
    pub fn new(
        Options {
            capacity,
            buffer_bytes,
            ..
        }: Options,
    ) -> Self {
        let blocks = buffer_bytes / BLOCK;
        Self {
            messages: PairLayout::new(capacity),
            returns: PairLayout::new(blocks),
            capacity,
            blocks,
        }
    }

    pub fn returns_offset(self) -> usize {
        self.messages.bytes()
    }

    pub fn data_offset(self) -> usize {
        self.returns_offset() + self.returns.bytes()
    }

    pub fn bytes(self) -> usize {
        self.data_offset() + 2 * self.blocks * BLOCK
    }

    pub fn pages(self) -> usize {
        self.bytes() / PAGE_SIZE
    }

    /// The size of the CNode that capabilities pass through: a slot for each entry of both rings.
    pub fn transit_bits(self) -> usize {
        self.capacity.ilog2() as usize + 1
    }
}
