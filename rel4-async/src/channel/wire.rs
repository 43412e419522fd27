//! Between a [`Message`] and a ring entry.
//!
//! A capability travels beside the entry, through the channel's [`Link`](super::Link). The entry's
//! ticket names a [`Transfer`].

use super::end::Channel;
use super::{Buffer, Message, Transfer};
use crate::memory::Slot;
use crate::{Error, Result};
use alloc::rc::Rc;
use rel4_sys::extension::ring::Corrupt;
use rel4_sys::protocol::channel::wire::{self, BUFFER, HAS_BUFFER, HAS_CAPABILITY, each_word};

pub use wire::{Entry, Envelope, Header, ONE_WAY, PAYLOAD_WORDS};

impl Message {
    /// The header of a call that has only the label and the payload.
    #[inline(always)]
    pub(super) fn header(&self) -> Header {
        Header::new(0, self.label, self.length)
    }

    /// Overwrites the label and the payload, asking `word` for the indices that `header` counts.
    #[inline(always)]
    pub(super) fn fill(&mut self, header: Header, word: impl Fn(usize) -> usize) {
        (self.label, self.length) = (header.label(), header.length());
        each_word(header.length(), |index| self.payload[index] = word(index));
    }

    /// Overwrites the label and the payload with the entry's.
    #[inline(always)]
    pub(super) fn copy_from(&mut self, entry: &Entry, Envelope { header, .. }: Envelope) {
        self.fill(header, |index| entry[wire::PAYLOAD + index].get());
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
        let Message {
            label,
            length,
            payload,
            ..
        } = message;
        wire::write(&self.outgoing, token, flags, *label, *length, payload)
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
            flags |= wire::transfer_flags(ticket);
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
        if header.has(HAS_BUFFER) {
            attachments.buffer = Some(Buffer::receive(self, entry[BUFFER].get())?);
        }
        if let Some(ticket) = header.ticket()? {
            attachments.transfer = Some(Transfer {
                channel: self.clone(),
                sender: self.side().other(),
                ticket: Some(ticket),
            });
        }
        if header.has(HAS_CAPABILITY) {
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
    use wire::{ENTRY_WORDS, HEADER, PAYLOAD};
    use zerocopy::IntoBytes;

    proptest! {
        #[test]
        fn any_entry_is_corrupt_or_gives_exactly_its_bytes(words: [usize; ENTRY_WORDS]) {
            let (entry, mut message) = (Entry::default(), Message::new());
            entry.iter().zip(words).for_each(|(word, value)| word.set(value));
            let [_, length, _, _, label @ ..] = words[HEADER].to_le_bytes();
            let content = words[PAYLOAD..].as_bytes().get(..length.into());
            let copied = Envelope::of(&entry).map(|envelope| message.copy_from(&entry, envelope));
            prop_assert_eq!(copied.ok().map(|()| message.bytes()), content);
            prop_assert!(content.is_none() || message.label == u32::from_le_bytes(label));
        }
    }
}
