//! A message on a channel.

use super::wire::{Attachments, PAYLOAD_WORDS};
use super::{Buffer, Transfer};
use crate::Result;
use crate::base::error::check_size;
use crate::memory::Slot;
use zerocopy::IntoBytes;

/// A label, up to 104 bytes, and optionally a [`Buffer`], a capability and shared memory.
///
/// Sending a message takes those three. Receiving overwrites all of it.
#[derive(Debug, Default)]
pub struct Message {
    /// For the protocol's own use.
    pub label: u32,
    pub(super) length: usize,
    pub(super) payload: [usize; PAYLOAD_WORDS],
    /// Anything longer than [`MAX_BYTES`](Self::MAX_BYTES) travels here, without a copy.
    pub buffer: Option<Buffer>,
    /// A capability to move to the peer, or one that came from it. Check its kind with [`Slot::get`].
    pub capability: Option<Slot>,
    /// Shared memory from [`Client::share`](crate::ipc::Client::share), or for [`Transfer::accept`].
    pub transfer: Option<Transfer>,
}

impl Message {
    /// The most bytes in the message itself: 13 words.
    pub const MAX_BYTES: usize = rel4_sys::protocol::channel::wire::PAYLOAD_BYTES;

    /// An empty message with label 0.
    #[inline(always)]
    pub fn new() -> Self {
        // Opaque, since a call of `memset` costs four times as much as these stores.
        let zero = core::hint::black_box(0);
        Self {
            label: 0,
            length: 0,
            payload: [zero; _],
            buffer: None,
            capability: None,
            transfer: None,
        }
    }

    /// A message of these words.
    #[inline]
    pub fn from_words(words: &[usize]) -> Result<Self> {
        Self::from_bytes(words.as_bytes())
    }

    /// A message of these bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut message = Self::new();
        message.set_bytes(bytes)?;
        Ok(message)
    }

    /// The content.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.payload.as_bytes()[..self.length]
    }

    /// The whole words of the content.
    #[inline]
    pub fn words(&self) -> &[usize] {
        &self.payload[..self.length / size_of::<usize>()]
    }

    /// The same, to change them in place.
    #[inline]
    pub fn words_mut(&mut self) -> &mut [usize] {
        &mut self.payload[..self.length / size_of::<usize>()]
    }

    /// Replaces the content.
    #[inline]
    pub fn set_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        check_size(bytes.len(), Self::MAX_BYTES)?;
        self.length = bytes.len();
        // The last word travels whole, and must not carry what an earlier message left in it.
        if let Some(word) = self.payload.get_mut(bytes.len() / size_of::<usize>()) {
            *word = 0;
        }
        self.payload.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    /// Replaces the content.
    #[inline]
    pub fn set_words(&mut self, words: &[usize]) -> Result<()> {
        check_size(size_of_val(words), Self::MAX_BYTES)?;
        self.length = size_of_val(words);
        self.payload[..words.len()].copy_from_slice(words);
        Ok(())
    }

    #[inline]
    pub(crate) fn has_attachments(&self) -> bool {
        self.buffer.is_some() | self.capability.is_some() | self.transfer.is_some()
    }

    pub(super) fn attach(&mut self, attachments: Attachments) {
        (self.buffer, self.capability) = (attachments.buffer, attachments.capability);
        self.transfer = attachments.transfer;
    }
}
