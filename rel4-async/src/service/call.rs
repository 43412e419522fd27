//! The content of one call, on its way to and from a message.

use super::budget::Charge;
use super::codec::{self, Append, Decoded, Fill};
use super::current;
use super::handle::{self, Handles};
use super::outlet::{BATCH_ITEMS, Batch, Outlet};
use crate::base::error::check_size;
use crate::channel::{Buffer, Caller, Channel, Message, Writer, Written};
use crate::protocol::handle::MAX_TRANSFER;
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The labels that are no method's number.
pub mod label {
    /// A request for the next batch of the stream whose token is its one word.
    pub const NEXT: u32 = u32::MAX;
    /// A reply with a result.
    pub const DONE: u32 = 0;
    /// A reply with an [`Error`](crate::Error).
    pub const FAILED: u32 = 1;
    /// A reply that ends a stream. One with items has their number added.
    pub const ITEMS: u32 = 2;
}

/// The most memory for the decoded arguments of a call that was admitted without room.
const SMALL_BYTES: usize = 4 << 10;

/// A call's encoded arguments, and then its result. It is changed in place, since it is large.
pub struct Call {
    pub(super) caller: Caller,
    pub(super) message: Message,
    max_bytes: usize,
    more: Option<Box<More>>,
}

/// What a short call without handles does not have.
#[derive(Default)]
struct More {
    /// The content, if it is neither in the message nor in its buffer.
    bytes: Option<Vec<u8>>,
    /// The bytes before it. A message with a buffer has their number as its word, if there are any.
    padding: usize,
    /// The size of arguments that have been measured only.
    unwritten: Option<Written>,
    handles: Handles,
    /// For the arguments, as long as the handler has them.
    charge: Option<Rc<Charge>>,
    /// See [`Call::keep_small`].
    must_be_small: bool,
    outlet: Option<Rc<Outlet>>,
}

impl Call {
    #[inline(always)]
    pub(super) fn new(label: u32, max_bytes: usize) -> Self {
        let mut message = Message::new();
        message.label = label;
        Self {
            caller: Caller::default(),
            message,
            max_bytes,
            more: None,
        }
    }

    /// The method's position in the trait.
    #[inline]
    pub fn method(&self) -> u32 {
        self.message.label
    }

    /// Who calls.
    #[inline]
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// The error for a method that the service does not have.
    pub fn unknown_method(&self) -> Error {
        Error::Encoding
    }

    /// Where the items of a method that returns a stream go.
    pub fn outlet(&mut self) -> Rc<Outlet> {
        let max_bytes = self.max_bytes;
        self.more()
            .outlet
            .get_or_insert_with(|| Rc::new(Outlet::new(max_bytes)))
            .clone()
    }

    /// The arguments as a tuple, or the result.
    #[inline(always)]
    pub fn decode<T: DeserializeOwned>(&mut self) -> Result<T> {
        let value = self.decode_borrowed();
        if let Some(more) = &mut self.more {
            more.bytes = None;
        }
        value
    }

    /// The same, for arguments that borrow from the content.
    #[inline(always)]
    pub fn decode_borrowed<'a, T: Deserialize<'a>>(&'a mut self) -> Result<T> {
        let must_be_small = self.more.as_ref().is_some_and(|more| more.must_be_small);
        let (long, mut handles, charge) = match self.more.as_deref_mut() {
            Some(more) => (
                more.bytes.as_ref().map(|bytes| &bytes[more.padding..]),
                Some(&mut more.handles),
                more.charge.as_deref(),
            ),
            None => (None, None, None),
        };
        let Decoded {
            value, item_bytes, ..
        } = codec::decode(
            long.unwrap_or(self.message.bytes()),
            self.max_bytes,
            handles.as_deref_mut(),
        )?;
        // Drop the handles that the value did not take, or a waiting handler would keep them.
        handles.into_iter().for_each(Handles::clear);
        match charge {
            Some(_) if must_be_small && item_bytes > SMALL_BYTES => {
                return Err(Error::OutOf(Resource::Memory));
            }
            Some(charge) => charge.grow(item_bytes),
            // Only a server's calls have a connection.
            None if item_bytes != 0 && self.caller.connection != 0 => {
                current::note_arguments(item_bytes);
            }
            None => {}
        }
        Ok(value)
    }

    /// Replaces the content by a handler's result.
    #[inline(always)]
    pub fn encode(&mut self, value: &impl Serialize) -> Result<()> {
        self.encode_with(value, |call, written| {
            if !call.try_write_to_buffer(value, written, current::channel())? {
                call.write_to_heap(value, written)?;
            }
            Ok(())
        })
    }

    /// Replaces the content by a call's arguments. Long ones that find no buffer are left for
    /// [`write_when_room`](Self::write_when_room) or [`write_now`](Self::write_now), so that a call
    /// that waits holds no copy of them.
    #[inline(always)]
    pub(super) fn encode_arguments(
        &mut self,
        value: &impl Serialize,
        channel: impl FnOnce() -> Option<Rc<Channel>>,
    ) -> Result<()> {
        self.encode_with(value, |call, written| {
            if !call.try_write_to_buffer(value, written, channel())? {
                call.more().unwritten = Some(written);
            }
            Ok(())
        })
    }

    /// Takes the value's handles, and writes it to the message. If it does not fit, it is left to `long`.
    #[inline(always)]
    fn encode_with(
        &mut self,
        value: &impl Serialize,
        long: impl FnOnce(&mut Self, Written) -> Result<()>,
    ) -> Result<()> {
        if self.more.is_some() {
            self.forget_more();
        }
        let mut handles = Handles::new();
        let mut written = codec::encode(
            value,
            Writer::new(&mut self.message),
            self.max_bytes,
            Some(&mut handles),
        )?;
        if !handles.is_empty() {
            self.more().handles = handles;
        }
        if written.length <= Message::MAX_BYTES {
            return Ok(());
        }
        core::hint::cold_path();
        check_size(written.length, self.max_bytes)?;
        if written.padded() > self.max_bytes {
            written.padding = 0;
        }
        long(self, written)
    }

    #[inline(never)]
    fn try_write_to_buffer(
        &mut self,
        value: &impl Serialize,
        written: Written,
        channel: Option<Rc<Channel>>,
    ) -> Result<bool> {
        match channel.and_then(|channel| Buffer::try_new(&channel, written.padded()).ok()) {
            Some(buffer) => self.write_to_buffer(value, written, buffer).map(|()| true),
            None => Ok(false),
        }
    }

    fn write_to_buffer(
        &mut self,
        value: &impl Serialize,
        written: Written,
        mut buffer: Buffer,
    ) -> Result<()> {
        codec::encode(
            value,
            Fill(&mut buffer, written.padding),
            self.max_bytes,
            None,
        )?;
        self.message.buffer = Some(buffer);
        self.message.set_words(&[written.padding])
    }

    #[inline(never)]
    fn write_to_heap(&mut self, value: &impl Serialize, written: Written) -> Result<()> {
        let mut bytes = Vec::with_capacity(written.length);
        codec::encode(value, Append(&mut bytes), self.max_bytes, None)?;
        self.more().bytes = Some(bytes);
        Ok(())
    }

    fn take_unwritten(&mut self) -> Option<Written> {
        self.more.as_mut()?.unwritten.take()
    }

    /// Writes arguments that were left to a buffer of the channel.
    pub(super) async fn write_when_room(
        &mut self,
        value: &impl Serialize,
        channel: &Rc<Channel>,
    ) -> Result<()> {
        let Some(written) = self.take_unwritten() else {
            return Ok(());
        };
        let buffer = Buffer::without_budget(channel, written.padded()).await?;
        self.write_to_buffer(value, written, buffer)
    }

    /// Writes arguments that were left to the heap.
    pub(super) fn write_now(&mut self, value: &impl Serialize) -> Result<()> {
        (self.take_unwritten()).map_or(Ok(()), |written| self.write_to_heap(value, written))
    }

    #[cold]
    fn forget_more(&mut self) {
        self.more = None;
    }

    #[inline(never)]
    fn more(&mut self) -> &mut More {
        self.more.get_or_insert_default()
    }

    pub(super) fn set_charge(&mut self, charge: Rc<Charge>) {
        self.more().charge = Some(charge);
    }

    /// Has decoding fail if the arguments take more than a little memory.
    pub(super) fn keep_small(&mut self) {
        self.more().must_be_small = true;
    }

    pub(super) fn charge(&self) -> Option<Rc<Charge>> {
        self.more.as_ref()?.charge.clone()
    }

    /// Whether [`finish_message`](Self::finish_message) has anything to do.
    #[inline(always)]
    pub(super) fn has_more(&self) -> bool {
        self.more.is_some()
    }

    /// The memory that the content takes outside of the message, or will take once it is unpacked.
    pub(super) fn long_bytes(&self, handle_bytes: usize) -> usize {
        let unpacked = self.more.as_ref().map_or(0, |more| {
            more.bytes.as_ref().map_or(0, Vec::len)
                + more.unwritten.map_or(0, |written| written.length)
                + more.handles.len() * handle_bytes
        });
        let handles = self
            .message
            .transfer
            .as_ref()
            .map_or(0, |_| MAX_TRANSFER * handle_bytes);
        unpacked + handles + self.message.buffer.as_ref().map_or(0, Buffer::len)
    }

    /// Moves all the content into the message, to be sent on `channel`.
    pub(super) async fn finish_message(&mut self, channel: &Rc<Channel>) -> Result<()> {
        let More { bytes, handles, .. } = *self.more.take().unwrap_or_default();
        if let Some(bytes) = bytes {
            let buffer = self
                .message
                .buffer
                .insert(Buffer::without_budget(channel, bytes.len()).await?);
            buffer.write(0, &bytes)?;
        }
        self.message.transfer = handle::send(channel, handles).await?;
        // A client may have replaced the channel meanwhile.
        if channel.is_closed() {
            Err(Error::Disconnected)
        } else {
            Ok(())
        }
    }

    /// Takes the content out of a message that was received, and frees its buffer.
    pub(super) async fn unpack(&mut self) -> Result<()> {
        self.unpack_bytes()?;
        if let Some(transfer) = self.message.transfer.take() {
            self.more().handles = handle::receive(transfer).await?;
        }
        Ok(())
    }

    /// The part of that which never waits.
    #[inline(never)]
    pub(super) fn unpack_bytes(&mut self) -> Result<()> {
        self.message.capability = None;
        if let Some(buffer) = self.message.buffer.take() {
            let bytes = buffer.into_vec(self.max_bytes)?;
            let padding = self
                .message
                .words()
                .first()
                .map_or(0, |&padding| bytes.len().min(padding));
            (self.more().bytes, self.more().padding) = (Some(bytes), padding);
        }
        Ok(())
    }

    /// Drops whatever is left of a call, some of which would keep its channel.
    #[cold]
    pub(super) fn clear(&mut self) {
        (self.message, self.more) = (Message::new(), None);
    }

    /// Makes this the reply that reports an error. It must fit in the message, so it may lose its text.
    #[cold]
    pub(super) fn set_failure(&mut self, error: Error) {
        let fits = |call: &mut Self, error: Error| {
            call.clear();
            call.encode_arguments(&error, || None).is_ok() && !call.has_more()
        };
        _ = fits(self, error) || fits(self, Error::Encoding);
        self.message.label = label::FAILED;
    }

    /// The reverse, for a reply with an unexpected label.
    #[cold]
    pub(super) fn failure(&mut self) -> Error {
        match self.message.label {
            label::FAILED => self.decode().unwrap_or(Error::Encoding),
            _ => Error::Encoding,
        }
    }

    /// Makes this the reply with a stream's next batch, or with its end.
    pub(super) fn set_batch(&mut self, batch: Option<Batch>) {
        let Batch {
            count,
            bytes,
            handles,
        } = batch.unwrap_or_default();
        self.clear();
        self.message.label = label::ITEMS + count as u32;
        if self.message.set_bytes(&bytes).is_err() {
            self.more().bytes = Some(bytes);
        }
        if !handles.is_empty() {
            self.more().handles = handles;
        }
    }

    /// The reverse, once the reply is unpacked.
    pub(super) fn into_batch(mut self) -> Result<Option<Batch>> {
        let count = self.message.label.wrapping_sub(label::ITEMS) as usize;
        if count > BATCH_ITEMS {
            return Err(self.failure());
        }
        let More { bytes, handles, .. } = *self.more.unwrap_or_default();
        let bytes = bytes.unwrap_or_else(|| self.message.bytes().into());
        Ok((count != 0).then_some(Batch {
            count,
            bytes,
            handles,
        }))
    }
}
