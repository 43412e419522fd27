//! A message as a ring entry: a token, a header, a buffer's place, and the payload.
//!
//! The header is `label << 32 | ticket << 16 | length << 8 | flags`. A capability travels beside the
//! entry, through the channel's [`Link`](super::Link). The ticket names a [`Transfer`].

use super::end::Channel;
use super::{Buffer, Message, Transfer};
use crate::memory::Slot;
use crate::{Error, Result};
use alloc::rc::Rc;
use core::num::NonZeroU16;
use rel4_sys::extension::ring::{Corrupt, Word};

pub const ENTRY_WORDS: usize = 16;
pub const PAYLOAD_WORDS: usize = ENTRY_WORDS - PAYLOAD;

const TOKEN: usize = 0;
const HEADER: usize = 1;
const BUFFER: usize = 2;
const PAYLOAD: usize = 3;

/// A request that wants no reply. It is still answered with [`UNANSWERED`], to give the room back.
pub const ONE_WAY: usize = 1;
/// A reply that only says the request was dropped.
pub const UNANSWERED: usize = 2;
const HAS_BUFFER: usize = 4;
const HAS_CAPABILITY: usize = 8;
const HAS_TRANSFER: usize = 16;
const TICKET_SHIFT: usize = 16;

pub type Entry = [Word; ENTRY_WORDS];

/// The second word of an entry. Its length is at most [`Message::MAX_BYTES`].
#[derive(Clone, Copy)]
pub struct Header(usize);

impl Header {
    #[inline(always)]
    fn length(self) -> usize {
        self.0 >> 8 & 0xff
    }

    /// Whether the label and the payload are all there is to it.
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & (UNANSWERED | HAS_BUFFER | HAS_CAPABILITY | HAS_TRANSFER) == 0
    }

    #[inline(always)]
    pub fn is_one_way(self) -> bool {
        self.0 & ONE_WAY != 0
    }

    pub fn is_unanswered(self) -> bool {
        self.0 & UNANSWERED != 0
    }

    /// Gives `store` each word of the entry's payload, with its index.
    #[inline(always)]
    pub fn read(self, entry: &Entry, mut store: impl FnMut(usize, usize)) {
        each_word(self.length(), |index| {
            store(index, entry[PAYLOAD + index].get())
        });
    }

    /// Overwrites the label and the payload, asking `word` for the indices that `read` gives.
    #[inline(always)]
    pub fn fill(self, message: &mut Message, word: impl Fn(usize) -> usize) {
        (message.label, message.length) = ((self.0 >> 32) as u32, self.length());
        each_word(self.length(), |index| message.payload[index] = word(index));
    }
}

/// Visits the words that hold `length` bytes. It is unrolled, since setting up a loop would cost
/// more than copying a short message.
#[inline(always)]
fn each_word(length: usize, mut visit: impl FnMut(usize)) {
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

/// The checked start of a received entry.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub token: usize,
    pub header: Header,
}

impl Envelope {
    /// Loads both words, once.
    #[inline(always)]
    pub fn of(entry: &Entry) -> Result<Self, Corrupt> {
        let (token, header) = (entry[TOKEN].get(), Header(entry[HEADER].get()));
        if header.length() > Message::MAX_BYTES {
            return Err(Corrupt);
        }
        Ok(Self { token, header })
    }

    /// Overwrites the label and the payload with the entry's.
    #[inline(always)]
    pub fn copy(self, entry: &Entry, message: &mut Message) {
        self.header
            .fill(message, |index| entry[PAYLOAD + index].get());
    }
}

#[derive(Default)]
pub struct Attachments {
    pub buffer: Option<Buffer>,
    pub capability: Option<Slot>,
    pub transfer: Option<Transfer>,
}

impl Channel {
    /// Queues a message. The caller has room for it, and has watched the channel. On an error nothing is sent or taken.
    #[inline(never)]
    pub(super) fn write(&self, token: usize, flags: usize, message: &mut Message) -> Result<()> {
        let (flags, place) = self.send_attachments(flags, message)?;
        self.write_plain(token, flags, message)[BUFFER].set(place);
        Ok(())
    }

    /// Queues the label and the payload.
    #[inline(always)]
    pub(super) fn write_plain(&self, token: usize, flags: usize, message: &Message) -> &Entry {
        let length = message.length;
        let header = (message.label as usize) << 32 | length << 8 | flags;
        let entry = self.write_header(token, header);
        each_word(length, |index| {
            entry[PAYLOAD + index].set(message.payload[index])
        });
        entry
    }

    /// Queues an entry with no content.
    #[inline(always)]
    pub(super) fn write_header(&self, token: usize, header: usize) -> &Entry {
        let entry = self.outgoing.push();
        entry[TOKEN].set(token);
        entry[HEADER].set(header);
        entry
    }

    fn send_attachments(&self, mut flags: usize, message: &mut Message) -> Result<(usize, usize)> {
        if message
            .buffer
            .as_ref()
            .is_some_and(|buffer| !buffer.belongs_to(self))
        {
            return Err(Error::InvalidInput("the buffer belongs to another channel"));
        }
        let is_foreign = |transfer: &Transfer| {
            !core::ptr::eq(&*transfer.channel, self) || transfer.sender != self.side()
        };
        if message.transfer.as_ref().is_some_and(is_foreign) {
            return Err(Error::InvalidInput(
                "the transfer was not made at this end of this channel",
            ));
        }
        if let Some(capability) = &message.capability {
            (self.link).send_capability(self.outgoing.pushed(), capability)?;
            message.capability = None;
            flags |= HAS_CAPABILITY;
        }
        if let Some(ticket) = message
            .transfer
            .take()
            .and_then(|mut sent| sent.ticket.take())
        {
            flags |= usize::from(ticket.get()) << TICKET_SHIFT | HAS_TRANSFER;
        }
        Ok(message
            .buffer
            .take()
            .map_or((flags, 0), |buffer| (flags | HAS_BUFFER, buffer.send())))
    }

    /// Takes what came with the entry that was just popped. `None` if there is no slot for its
    /// capability.
    #[inline(never)]
    pub(super) fn attachments(
        self: &Rc<Self>,
        entry: &Entry,
        Envelope { header, .. }: Envelope,
    ) -> Result<Option<Attachments>, Corrupt> {
        let mut attachments = Attachments::default();
        if header.0 & HAS_BUFFER != 0 {
            attachments.buffer = Some(Buffer::receive(self, entry[BUFFER].get())?);
        }
        if header.0 & HAS_TRANSFER != 0 {
            attachments.transfer = Some(Transfer {
                channel: self.clone(),
                sender: self.side().other(),
                ticket: Some(NonZeroU16::new((header.0 >> TICKET_SHIFT) as u16).ok_or(Corrupt)?),
            });
        }
        if header.0 & HAS_CAPABILITY != 0 {
            let position = self.incoming.popped().wrapping_sub(1);
            let Some(slot) = self.link.receive_capability(position) else {
                return Ok(None);
            };
            attachments.capability = Some(slot);
        }
        Ok(Some(attachments))
    }
}

#[cfg(all(test, not(rel4_loom)))]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    proptest! {
        #[test]
        fn any_entry_is_corrupt_or_gives_exactly_its_bytes(words: [usize; ENTRY_WORDS]) {
            let (entry, mut message) = (Entry::default(), Message::new());
            entry.iter().zip(words).for_each(|(word, value)| word.set(value));
            let [_, length, _, _, label @ ..] = words[HEADER].to_le_bytes();
            let content = words[PAYLOAD..].as_bytes().get(..length.into());
            let copied = Envelope::of(&entry).map(|envelope| envelope.copy(&entry, &mut message));
            prop_assert_eq!(copied.ok().map(|()| message.bytes()), content);
            prop_assert!(content.is_none() || message.label == u32::from_le_bytes(label));
        }
    }
}
