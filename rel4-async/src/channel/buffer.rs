//! Large payloads, in memory that both ends of a channel have mapped.
#![allow(unsafe_code)]

use super::copied::Copied;
use super::end::Channel;
use crate::Result;
use crate::base::copy;
use crate::base::error::check_size;
use crate::base::task::consume_budget;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use core::ptr::{self, NonNull};
use rel4_sys::extension::ring::Corrupt;
use rel4_sys::protocol::channel::wire::Place;

/// Bytes in a channel's shared region. Sending one passes ownership, and copies nothing; the
/// receiver may keep it, change it, or send it back. Dropping it, at either end, frees it.
///
/// A peer that breaks the rules can change the bytes at any time, so there is no slice of them:
/// copy them out, and check the copy. A new buffer holds whatever this channel last carried there.
pub struct Buffer {
    channel: Rc<Channel>,
    first_block: u16,
    /// 0 once the buffer has been sent.
    blocks: u16,
    length: u32,
    /// What it held before [`move_to_heap`](Self::move_to_heap) emptied it.
    copied: Option<Box<Copied>>,
}

impl Buffer {
    pub(crate) async fn new(channel: &Rc<Channel>, length: usize) -> Result<Self> {
        let buffer = Self::without_budget(channel, length).await;
        // Afterwards, so that requests for buffers keep their order.
        consume_budget().await;
        buffer
    }

    /// For a caller that will wait anyway, and must not be overtaken meanwhile.
    pub(crate) async fn without_budget(channel: &Rc<Channel>, length: usize) -> Result<Self> {
        let run = channel.pool.allocate(length, || _ = channel.watch());
        Ok(Self::of(channel, run.await?, length))
    }

    pub(crate) fn try_new(channel: &Rc<Channel>, length: usize) -> Result<Self> {
        Ok(Self::of(
            channel,
            channel.pool.try_allocate(length)?,
            length,
        ))
    }

    fn of(channel: &Rc<Channel>, run: Range<usize>, length: usize) -> Self {
        Self {
            channel: channel.clone(),
            first_block: run.start as u16,
            blocks: run.len() as u16,
            length: length as u32,
            copied: None,
        }
    }

    /// The buffer that [`send`](Self::send) described at the other end.
    pub(super) fn receive(channel: &Rc<Channel>, place: usize) -> Result<Self, Corrupt> {
        let place = Place::from_word(place);
        channel.pool.blocks.accept(place)?;
        Ok(Self {
            channel: channel.clone(),
            first_block: place.first_block,
            blocks: place.blocks,
            length: place.length,
            copied: None,
        })
    }

    fn place(&self) -> Place {
        Place {
            first_block: self.first_block,
            blocks: self.blocks,
            length: self.length,
        }
    }

    /// Gives the buffer up, and returns its place as one word.
    pub(super) fn send(mut self) -> usize {
        let place = self.place();
        self.blocks = 0;
        self.channel.pool.blocks.lend(place.run());
        place.to_word()
    }

    pub(super) fn belongs_to(&self, channel: &Channel) -> bool {
        ptr::eq(&*self.channel, channel)
    }

    /// How many bytes it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.length as usize
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// How many bytes it can have: its first length, rounded up to 256, or to at most 1,024 in a
    /// channel with over 4 MiB for buffers.
    #[inline]
    pub fn capacity(&self) -> usize {
        usize::from(self.blocks) * self.channel.pool.blocks.block_bytes
    }

    /// Changes its length, within its capacity.
    #[inline]
    pub fn set_len(&mut self, length: usize) -> Result<()> {
        check_size(length, self.capacity())?;
        self.length = length as u32;
        Ok(())
    }

    /// Copies `bytes` in, from `offset` on. It is an error if they go past the length.
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) -> Result<()> {
        let target = self.part(offset, bytes.len())?;
        // SAFETY: `part` has checked the bounds, and no reference into the region exists here.
        unsafe { copy::copy(bytes.as_ptr(), target, bytes.len()) };
        Ok(())
    }

    /// Fills `bytes` from `offset` on. It is an error if they go past the length.
    #[inline]
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let source = self.part(offset, bytes.len())?;
        // SAFETY: `part` has checked the bounds. Any bytes are valid, so a peer that writes meanwhile only garbles them.
        unsafe { copy::copy(source, bytes.as_mut_ptr(), bytes.len()) };
        // The caller must check its copy, and not a second load that the compiler put in its place.
        core::hint::black_box(bytes);
        Ok(())
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.append_to(&mut bytes);
        bytes
    }

    pub(super) fn append_to(&self, bytes: &mut Vec<u8>) {
        // SAFETY: the buffer has this many bytes. Any are valid, so a peer that writes meanwhile only garbles them.
        unsafe { copy::append_raw(bytes, self.start(), self.len()) };
        // As in `read`.
        core::hint::black_box(bytes);
    }

    /// Frees its blocks, if a [copy](Copied::new) is allowed. Only [`into_vec`](Self::into_vec) has
    /// the bytes then.
    pub(super) fn move_to_heap(&mut self, limit: usize) {
        if let Some(copied) = Copied::new(self, limit) {
            *self = Self {
                channel: self.channel.clone(),
                first_block: 0,
                blocks: 0,
                length: 0,
                copied: Some(Box::new(copied)),
            };
        }
    }

    /// Its bytes, if there are at most `max_bytes`. A longer buffer is refused before it is copied.
    pub(crate) fn into_vec(mut self, max_bytes: usize) -> Result<Vec<u8>> {
        let copied = self.copied.take().map(|copied| copied.into_vec());
        check_size(copied.as_ref().map_or(self.len(), Vec::len), max_bytes)?;
        Ok(copied.unwrap_or_else(|| self.to_vec()))
    }

    /// The bytes in place, for a caller that trusts the peer to keep off them.
    pub fn as_raw(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(
            NonNull::new(self.start()).expect("channels are mapped above 0"),
            self.len(),
        )
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        (self.channel.data)
            .wrapping_add(usize::from(self.first_block) * self.channel.pool.blocks.block_bytes)
    }

    #[inline]
    fn part(&self, offset: usize, length: usize) -> Result<*mut u8> {
        check_size(offset.saturating_add(length), self.len())?;
        Ok(self.start().wrapping_add(offset))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.blocks != 0 {
            let run = self.place().run();
            // The peer's blocks go back through a ring.
            if self.channel.watch() {
                self.channel.pool.release(run);
            }
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
