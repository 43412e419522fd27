//! A message as a ring entry: a token, a header, a buffer's place, and the payload.
//!
//! The header is `label << 32 | ticket << 16 | length << 8 | flags`. A capability travels beside the
//! entry, through the channel's transit CNode. The ticket names a transfer that the broker keeps.

use crate::extension::ring::{Consumer, Corrupt, Producer, Word};
use core::num::NonZeroU16;
use core::ops::Range;

/// The words in an entry.
pub const ENTRY_WORDS: usize = 16;
/// The most words in a payload.
pub const PAYLOAD_WORDS: usize = ENTRY_WORDS - PAYLOAD;
/// The same in bytes.
pub const PAYLOAD_BYTES: usize = PAYLOAD_WORDS * size_of::<usize>();

/// The position of the token, which a reply repeats.
pub const TOKEN: usize = 0;
/// The position of the [`Header`].
pub const HEADER: usize = 1;
/// The position of the buffer's [`Place`].
pub const BUFFER: usize = 2;
/// The position of the payload's first word.
pub const PAYLOAD: usize = 3;

/// A request that wants no reply. It is still answered with [`UNANSWERED`], to give the room back.
pub const ONE_WAY: usize = 1;
/// A reply that only says the request was dropped.
pub const UNANSWERED: usize = 2;
/// The entry names a buffer.
pub const HAS_BUFFER: usize = 4;
/// The entry's transit slot holds a capability.
pub const HAS_CAPABILITY: usize = 8;
const HAS_TRANSFER: usize = 16;
const TICKET_SHIFT: usize = 16;

/// A client adds this to a token each time it uses the token's record again.
pub const GENERATION: usize = 1 << 32;

/// The position of the client's record that a token names.
#[inline(always)]
pub fn index_of(token: usize) -> usize {
    token % GENERATION
}

/// An entry of either ring.
pub type Entry = [Word; ENTRY_WORDS];

/// The flags of a message that carries the transfer with this ticket.
#[inline]
pub fn transfer_flags(ticket: NonZeroU16) -> usize {
    usize::from(ticket.get()) << TICKET_SHIFT | HAS_TRANSFER
}

/// The second word of an entry. Its length is at most [`PAYLOAD_BYTES`].
#[derive(Clone, Copy)]
pub struct Header(usize);

impl Header {
    /// One for `length` bytes, which must be at most [`PAYLOAD_BYTES`].
    #[inline(always)]
    pub fn new(flags: usize, label: u32, length: usize) -> Self {
        Self((label as usize) << 32 | length << 8 | flags)
    }

    /// Queues an entry, asking `word` for the indices that the header counts. The caller has room for it.
    #[inline(always)]
    pub fn write(self, ring: &Producer<ENTRY_WORDS>, token: usize, word: impl Fn(usize) -> usize) {
        let entry = self.push(ring, token);
        each_word(self.length(), |index| {
            entry[PAYLOAD + index].set(word(index))
        });
    }

    #[inline(always)]
    fn push<'m>(self, ring: &Producer<'m, ENTRY_WORDS>, token: usize) -> &'m Entry {
        let entry = ring.push();
        entry[TOKEN].set(token);
        entry[HEADER].set(self.0);
        entry
    }

    /// The sender's label.
    #[inline(always)]
    pub fn label(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The bytes in the payload.
    #[inline(always)]
    pub fn length(self) -> usize {
        self.0 >> 8 & 0xff
    }

    /// Whether any of these flags is set.
    #[inline(always)]
    pub fn has(self, flags: usize) -> bool {
        self.0 & flags != 0
    }

    /// Whether the label and the payload are all there is to it.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        !self.has(UNANSWERED | HAS_BUFFER | HAS_CAPABILITY | HAS_TRANSFER)
    }

    /// Whether it has [`ONE_WAY`].
    #[inline(always)]
    pub fn is_one_way(self) -> bool {
        self.has(ONE_WAY)
    }

    /// Whether it has [`UNANSWERED`].
    #[inline]
    pub fn is_unanswered(self) -> bool {
        self.has(UNANSWERED)
    }

    /// The ticket of its transfer, if it has one.
    #[inline]
    pub fn ticket(self) -> Result<Option<NonZeroU16>, Corrupt> {
        let ticket = || NonZeroU16::new((self.0 >> TICKET_SHIFT) as u16).ok_or(Corrupt);
        self.has(HAS_TRANSFER).then(ticket).transpose()
    }

    /// Gives `store` each word of the entry's payload, with its index.
    #[inline(always)]
    pub fn read(self, entry: &Entry, mut store: impl FnMut(usize, usize)) {
        each_word(self.length(), |index| {
            store(index, entry[PAYLOAD + index].get())
        });
    }
}

/// Visits the words that hold `length` bytes. It is unrolled, since setting up a loop would cost
/// more than copying a short message.
#[inline(always)]
pub fn each_word(length: usize, mut visit: impl FnMut(usize)) {
    macro_rules! unrolled {
        ($($index:literal)*) => {
            const { assert!([$($index),*].len() == PAYLOAD_WORDS) };
            $(
                if length <= const { $index * size_of::<usize>() } {
                    return;
                }
                visit($index);
            )*
        };
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12);
}

/// The start of an entry.
#[derive(Clone, Copy)]
pub struct Envelope {
    /// The client's name for the request.
    pub token: usize,
    /// What the entry holds.
    pub header: Header,
}

impl Envelope {
    /// Loads both words, once, and checks them.
    #[inline(always)]
    pub fn of(entry: &Entry) -> Result<Self, Corrupt> {
        let (token, header) = (entry[TOKEN].get(), Header(entry[HEADER].get()));
        if header.length() > PAYLOAD_BYTES {
            return Err(Corrupt);
        }
        Ok(Self { token, header })
    }
}

/// Queues an entry with the first `length` bytes of `payload`. The caller has room for it.
#[inline(always)]
pub fn write<'m>(
    ring: &Producer<'m, ENTRY_WORDS>,
    token: usize,
    flags: usize,
    label: u32,
    length: usize,
    payload: &[usize; PAYLOAD_WORDS],
) -> &'m Entry {
    let entry = Header::new(flags, label, length).push(ring, token);
    each_word(length, |index| entry[PAYLOAD + index].set(payload[index]));
    entry
}

/// Queues the reply that says a request was dropped.
#[inline(always)]
pub fn write_unanswered(ring: &Producer<ENTRY_WORDS>, token: usize) {
    write(ring, token, UNANSWERED, 0, 0, &[0; _]);
}

/// Where a buffer lies in the data region.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its first block, among those of both ends.
    pub first_block: u16,
    /// How many blocks it has.
    pub blocks: u16,
    /// How many of their bytes count.
    pub length: u32,
}

impl Place {
    /// Reads the word in an entry. [`Blocks::accept`](super::Blocks::accept) checks it.
    #[inline]
    pub fn from_word(word: usize) -> Self {
        Self {
            first_block: word as u16,
            blocks: (word >> 16) as u16,
            length: (word >> 32) as u32,
        }
    }

    /// The word for an entry.
    #[inline]
    pub fn to_word(self) -> usize {
        (self.length as usize) << 32
            | usize::from(self.blocks) << 16
            | usize::from(self.first_block)
    }

    /// The numbers of its blocks.
    #[inline]
    pub fn run(self) -> Range<usize> {
        let first = usize::from(self.first_block);
        first..first + usize::from(self.blocks)
    }
}

/// A server's check after a refresh: a client that sends more than it has room for would overrun its
/// own replies.
#[inline(always)]
pub fn check_room(
    requests: &Consumer<ENTRY_WORDS>,
    replies: &Producer<ENTRY_WORDS>,
    capacity: usize,
) -> Result<(), Corrupt> {
    let seen = requests.popped().wrapping_add(requests.backlog());
    if seen.wrapping_sub(replies.pushed()) > capacity {
        return Err(Corrupt);
    }
    Ok(())
}
