//! Entries in the order of their IDs, each with some fields.

use crate::{Bytes, Error, Result};
use alloc::vec::Vec;
use core::fmt;

/// Names an entry of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    /// Unless the client has chosen it, the time at which the entry was added.
    pub time: u64,
    /// Tells the entries of one millisecond apart.
    pub sequence: u64,
}

impl StreamId {
    /// No entry has this ID.
    pub const MIN: Self = Self::new(0, 0);
    /// The highest ID.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    /// The ID `time-sequence`.
    pub const fn new(time: u64, sequence: u64) -> Self {
        Self { time, sequence }
    }

    /// The ID so many places after this one, if there is one.
    pub fn offset(self, places: i128) -> Option<Self> {
        let number = u128::from(self.time) << u64::BITS | u128::from(self.sequence);
        let number = number.checked_add_signed(places)?;
        Some(Self::new((number >> u64::BITS) as u64, number as u64))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.time, self.sequence)
    }
}

/// A field of a stream's entry.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamField {
    /// That of its entry.
    pub id: StreamId,
    /// An entry may have a name more than once.
    pub name: Bytes,
    /// Any bytes.
    pub value: Bytes,
}

/// An entry is a run of fields with one ID. So it grows a field at a time, as other collections
/// grow by an element, and a long one meets the same checks of the limits.
#[derive(Debug, Default, PartialEq)]
pub struct Stream {
    fields: Vec<StreamField>,
    entries: usize,
}

impl Stream {
    /// Adds a field to the last entry, or begins a later one with it.
    pub(super) fn push(&mut self, field: StreamField) -> Result<()> {
        if field.id < self.last_id() || field.id == StreamId::MIN {
            return Err(Error::StreamIdTooLow);
        }
        self.fields.try_reserve(1)?;
        self.entries += usize::from(field.id != self.last_id());
        self.fields.push(field);
        Ok(())
    }

    /// Removes the last field.
    pub(super) fn pop(&mut self) -> Option<StreamField> {
        let field = self.fields.pop()?;
        self.entries -= usize::from(field.id != self.last_id());
        if self.fields.len() < self.fields.capacity() / 4 {
            self.fields.shrink_to(self.fields.capacity() / 2);
        }
        Some(field)
    }

    /// [`StreamId::MIN`] if it has no entry.
    pub fn last_id(&self) -> StreamId {
        self.fields.last().map_or(StreamId::MIN, |field| field.id)
    }

    /// How many entries it has.
    pub fn entries(&self) -> usize {
        self.entries
    }

    /// The fields of all entries.
    pub fn fields(&self) -> &[StreamField] {
        &self.fields
    }

    /// The entries from `first` to `last`. None of them is empty.
    pub fn range(&self, first: StreamId, last: StreamId) -> impl Iterator<Item = &[StreamField]> {
        let rest = &self.fields[self.fields.partition_point(|field| field.id < first)..];
        rest[..rest.partition_point(|field| field.id <= last)].chunk_by(|a, b| a.id == b.id)
    }
}
