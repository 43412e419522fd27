//! The size of a channel, and where its parts lie in its memory.

use super::cancellation;
use super::wire::ENTRY_WORDS;
use crate::PAGE_SIZE;
use crate::extension::ring::PairLayout;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// Buffers are made of blocks of at least this many bytes.
const SMALLEST_BLOCK: usize = 256;
/// Of each end, so that a block's number fits in 16 bits.
const MOST_BLOCKS: usize = 1 << 14;
/// The most bytes that one end can have for its buffers.
pub const MAX_BUFFER_BYTES: usize = 16 << 20;

/// Whether a channel can have room for this many requests.
pub const fn is_valid_capacity(capacity: usize) -> bool {
    capacity.is_power_of_two() && matches!(capacity, 2..=4096)
}

/// A server's settings for each of its channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Options {
    capacity: usize,
    buffer_bytes: usize,
    protocol: u64,
    is_shared: bool,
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
            is_shared: false,
        }
    }

    /// How many requests a client can have unanswered before the next one waits: a power of two
    /// from 2 to 4096, and 256 by default.
    pub const fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// The bytes that each end has for its buffers, and so the largest buffer: a power of two from
    /// 4 KiB to 16 MiB, and 64 KiB by default.
    pub const fn buffer_bytes(self, buffer_bytes: usize) -> Self {
        Self {
            buffer_bytes,
            ..self
        }
    }

    /// A number that clients must present to `Client::connect_with`; 0 by default.
    pub const fn protocol(self, protocol: u64) -> Self {
        Self { protocol, ..self }
    }

    /// Lets several servers listen under the name, if they all have the same options. Each new client
    /// goes to the one that has the fewest.
    pub const fn shared(self) -> Self {
        Self {
            is_shared: true,
            ..self
        }
    }
}

/// What [`Options`] hold. Those are a public type of the SDK, so they have only what its users need.
#[derive(Clone, Copy)]
pub struct Settings {
    /// From [`Options::capacity`].
    pub capacity: usize,
    /// From [`Options::buffer_bytes`].
    pub buffer_bytes: usize,
    /// From [`Options::protocol`].
    pub protocol: u64,
    /// From [`Options::shared`].
    pub is_shared: bool,
}

impl Settings {
    /// Those of `Options::new()`.
    pub const DEFAULT: Self = Self::of(Options::new());

    /// Reads the options.
    pub const fn of(options: Options) -> Self {
        Self {
            capacity: options.capacity,
            buffer_bytes: options.buffer_bytes,
            protocol: options.protocol,
            is_shared: options.is_shared,
        }
    }

    /// Says what is wrong with the settings, if anything.
    pub fn check(self) -> Result<(), &'static str> {
        if !is_valid_capacity(self.capacity) {
            return Err("a channel's capacity is a power of two from 2 to 4096");
        }
        if !(self.buffer_bytes.is_power_of_two()
            && (PAGE_SIZE..=MAX_BUFFER_BYTES).contains(&self.buffer_bytes))
        {
            return Err("a channel's buffer bytes are a power of two from 4 KiB to 16 MiB");
        }
        Ok(())
    }
}

/// An end of a channel.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    /// The end that writes requests.
    Client,
    /// The end that writes replies.
    Server,
}

impl Side {
    /// The peer's end.
    #[inline]
    pub fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }

    /// A pair of rings, with the one that this end writes first.
    #[inline]
    pub fn own_first<T>(self, (of_client, of_server): (T, T)) -> (T, T) {
        match self {
            Self::Client => (of_client, of_server),
            Self::Server => (of_server, of_client),
        }
    }
}

/// In order: the message rings, the rings that give buffers back, the words for cancelling, the
/// client's blocks, the server's.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Requests, then replies.
    pub messages: PairLayout<ENTRY_WORDS, ENTRY_WORDS>,
    /// With an entry for every block, so that they cannot fill up.
    pub returns: PairLayout<1, 1>,
    /// The entries in each message ring.
    pub capacity: usize,
    /// Of each end.
    pub blocks: usize,
    /// The size of a block.
    pub block_bytes: usize,
}

impl Layout {
    /// The layout for these settings.
    pub fn new(
        Options {
            capacity,
            buffer_bytes,
            ..
        }: Options,
    ) -> Self {
        let block_bytes = SMALLEST_BLOCK.max(buffer_bytes / MOST_BLOCKS);
        let blocks = buffer_bytes / block_bytes;
        Self {
            messages: PairLayout::new(capacity),
            returns: PairLayout::new(blocks),
            capacity,
            blocks,
            block_bytes,
        }
    }

    /// Where the rings that give buffers back start.
    pub fn returns_offset(self) -> usize {
        self.messages.bytes()
    }

    /// Where the words for cancelling start.
    pub fn cancellations_offset(self) -> usize {
        self.returns_offset() + self.returns.bytes()
    }

    /// How many of those there are.
    pub fn cancellation_words(self) -> usize {
        cancellation::words(self.capacity)
    }

    /// Where the blocks start.
    pub fn data_offset(self) -> usize {
        let bytes = self.cancellation_words() * size_of::<usize>();
        self.cancellations_offset() + bytes.next_multiple_of(PAGE_SIZE)
    }

    /// The size of the memory.
    pub fn bytes(self) -> usize {
        self.data_offset() + 2 * self.blocks * self.block_bytes
    }

    /// The same in pages.
    pub fn pages(self) -> usize {
        self.bytes() / PAGE_SIZE
    }

    /// The size of the CNode that capabilities pass through: a slot for each entry of both rings.
    pub fn transit_bits(self) -> usize {
        self.capacity.ilog2() as usize + 1
    }

    /// The slot of that CNode for the entry at this position of the ring that `sender` writes.
    pub fn transit_slot(self, sender: Side, position: usize) -> usize {
        sender as usize * self.capacity + position % self.capacity
    }

    /// The words in the bitmap of an end's free blocks.
    pub fn bitmap_words(self) -> usize {
        self.blocks.div_ceil(u64::BITS as usize)
    }

    /// The numbers of an end's blocks.
    pub fn blocks_of(self, side: Side) -> Range<usize> {
        side as usize * self.blocks..(side as usize + 1) * self.blocks
    }
}
