//! A message as a ring entry: a token, a header, a buffer's place, and the payload.
//!
//! The header is `label << 32 | length << 8 | flags`. A capability travels beside the entry, in the
//! slot of the transit CNode that has the entry's position.
#![allow(unsafe_code)]

use super::channel::Channel;
use super::{Buffer, Message};
use crate::memory::Slot;
use crate::{Error, Result};
use alloc::rc::Rc;
use rel4_sys::ring::{Corrupt, Word};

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

pub type Entry = [Word; ENTRY_WORDS];

/// What comes with a received message.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub token: usize,
    header: usize,
}

impl Envelope {
    /// Loads both words, once.
    #[inline]
    pub fn of(entry: &Entry) -> Self {
        Self {
            token: entry[TOKEN].get(),
            header: entry[HEADER].get(),
        }
    }

    #[inline]
    pub fn has(self, flags: usize) -> bool {
        self.header & flags != 0
    }
}

/// How much of a valid message arrived.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrived {
    Whole,
    /// There was no slot for its capability.
    WithoutCapability,
}

impl Channel {
    /// Queues a message. The caller has room for it. On an error nothing is sent or taken.
    #[inline]
    pub(super) fn write(
        &self,
        token: usize,
        mut flags: usize,
        message: &mut Message,
    ) -> Result<()> {
        let mut place = 0;
        if message.has_attachments() {
            (flags, place) = self.send_attachments(flags, message)?;
        }
        let entry = self.write_header(
            token,
            (message.label as usize) << 32 | message.length << 8 | flags,
        );
        entry[BUFFER].set(place);
        let words = message.length.div_ceil(size_of::<usize>());
        entry[PAYLOAD..]
            .iter()
            .zip(&message.payload)
            .take(words)
            .for_each(|(word, &value)| word.set(value));
        Ok(())
    }

    /// Queues an entry with no content.
    #[inline]
    pub(super) fn write_header(&self, token: usize, header: usize) -> &'static Entry {
        let entry = self.outgoing.borrow_mut().push();
        entry[TOKEN].set(token);
        entry[HEADER].set(header);
        entry
    }

    #[inline(never)]
    fn send_attachments(&self, mut flags: usize, message: &mut Message) -> Result<(usize, usize)> {
        if message
            .buffer
            .as_ref()
            .is_some_and(|buffer| !buffer.belongs_to(self))
        {
            return Err(Error::InvalidInput("the buffer belongs to another channel"));
        }
        if let Some(capability) = &message.capability {
            let position = self.outgoing.borrow().pushed();
            let transit = self.transit_slot(true, position);
            // SAFETY: the transit slot holds at most what the peer left there, and the message owns
            // the slot that is moved.
            unsafe {
                transit.cnode_delete_blocking()?;
                transit.cnode_move_blocking(capability.path())?;
            }
            message.capability = None;
            flags |= HAS_CAPABILITY;
        }
        Ok(message
            .buffer
            .take()
            .map_or((flags, 0), |buffer| (flags | HAS_BUFFER, buffer.send())))
    }

    /// Copies out the entry that was just popped.
    #[inline]
    pub(super) fn read(
        self: &Rc<Self>,
        entry: &Entry,
        envelope: Envelope,
        message: &mut Message,
    ) -> Result<Arrived, Corrupt> {
        let length = envelope.header >> 8 & 0xff;
        if length > Message::MAX_BYTES {
            return Err(Corrupt);
        }
        (message.label, message.length) = ((envelope.header >> 32) as u32, length);
        let words = length.div_ceil(size_of::<usize>());
        message
            .payload
            .iter_mut()
            .zip(&entry[PAYLOAD..])
            .take(words)
            .for_each(|(value, word)| *value = word.get());
        if envelope.has(HAS_BUFFER | HAS_CAPABILITY) || message.has_attachments() {
            return self.receive_attachments(entry, envelope, message);
        }
        Ok(Arrived::Whole)
    }

    #[inline(never)]
    fn receive_attachments(
        self: &Rc<Self>,
        entry: &Entry,
        envelope: Envelope,
        message: &mut Message,
    ) -> Result<Arrived, Corrupt> {
        (message.buffer, message.capability) = (None, None);
        if envelope.has(HAS_BUFFER) {
            message.buffer = Some(Buffer::receive(self, entry[BUFFER].get())?);
        }
        if envelope.has(HAS_CAPABILITY) {
            let Ok(slot) = Slot::new() else {
                return Ok(Arrived::WithoutCapability);
            };
            let position = self.incoming.borrow().popped().wrapping_sub(1);
            // SAFETY: the SDK keeps nothing of its own in the transit CNode. If the capability has
            // been revoked on the way, the slot stays empty, as it would a moment later.
            _ = unsafe {
                slot.path()
                    .cnode_move_blocking(self.transit_slot(false, position))
            };
            message.capability = Some(slot);
        }
        Ok(Arrived::Whole)
    }
}
