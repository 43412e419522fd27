//! A record's body: operations, each a letter and its operands.

use super::frame::RecordHeader;
use crate::data::{Change, Edit, End, Keyspace, StreamField, StreamId, Time};
use crate::{Bytes, Error, Result, heap};
use alloc::vec;
use alloc::vec::Vec;
use core::iter;
use zerocopy::IntoBytes;

const HEADER: usize = size_of::<RecordHeader>();
/// A snapshot's record ends once it has this many bytes, which bounds the memory for it.
const SNAPSHOT_RECORD: usize = 1 << 20;

mod letter {
    pub const CLEAR: u8 = b'C';
    /// Names the key of the operations that follow, also in later records.
    pub const KEY: u8 = b'K';
    pub const DELETE: u8 = b'D';
    pub const EXPIRE: u8 = b'E';
    pub const PERSIST: u8 = b'e';
    pub const STRING: u8 = b'V';
    pub const PUSH_LEFT: u8 = b'L';
    pub const POP_LEFT: u8 = b'l';
    pub const PUSH_RIGHT: u8 = b'R';
    pub const POP_RIGHT: u8 = b'r';
    pub const ADD_MEMBER: u8 = b'S';
    pub const REMOVE_MEMBER: u8 = b's';
    pub const SET_FIELD: u8 = b'H';
    pub const REMOVE_FIELD: u8 = b'h';
    pub const SET_SCORE: u8 = b'Z';
    pub const REMOVE_SCORE: u8 = b'z';
    pub const APPEND: u8 = b'X';
}

/// Changes that reach the log together or not at all.
pub struct Record {
    time: Time,
    /// Room for the header, and then the body.
    bytes: Vec<u8>,
    key: Option<Bytes>,
}

impl Record {
    /// For changes to the keyspace as it is at this time, without the keys that have expired by then.
    pub fn new(time: Time) -> Self {
        Self {
            time,
            bytes: vec![0; HEADER],
            key: None,
        }
    }

    /// The time of its changes.
    pub fn time(&self) -> Time {
        self.time
    }

    /// The bytes that it takes in the log.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it has no changes.
    pub fn is_empty(&self) -> bool {
        self.len() == HEADER
    }

    /// Its bytes, for this place in a log.
    pub fn seal(&mut self, generation: u32, offset: u64) -> &[u8] {
        let (header, body) = self.bytes.split_at_mut(HEADER);
        header.copy_from_slice(RecordHeader::new(generation, offset, self.time, body).as_bytes());
        &self.bytes
    }

    /// Goes back to an earlier [`len`](Self::len).
    pub(crate) fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.key = None;
    }

    pub(crate) fn push(&mut self, change: &Change) -> Result<()> {
        use letter::*;
        let Change::Edit(key, edit) = change else {
            return self.operation(CLEAR, &[], &[]);
        };
        if !(self.key.as_ref()).is_some_and(|current| Bytes::ptr_eq(current, key)) {
            self.operation(KEY, &[key], &[])?;
            self.key = Some(key.clone());
        }
        let (letter, strings, numbers): (_, &[&Bytes], &[u64]) = match edit {
            Edit::Delete => (DELETE, &[], &[]),
            Edit::Expiry(Some(time)) => (EXPIRE, &[], &[time.cast_unsigned()]),
            Edit::Expiry(None) => (PERSIST, &[], &[]),
            Edit::String(value) => (STRING, &[value], &[]),
            Edit::Push(End::Left, element) => (PUSH_LEFT, &[element], &[]),
            Edit::Pop(End::Left) => (POP_LEFT, &[], &[]),
            Edit::Push(End::Right, element) => (PUSH_RIGHT, &[element], &[]),
            Edit::Pop(End::Right) => (POP_RIGHT, &[], &[]),
            Edit::Member(member, true) => (ADD_MEMBER, &[member], &[]),
            Edit::Member(member, false) => (REMOVE_MEMBER, &[member], &[]),
            Edit::Field(name, Some(value)) => (SET_FIELD, &[name, value], &[]),
            Edit::Field(name, None) => (REMOVE_FIELD, &[name], &[]),
            Edit::Score(member, Some(score)) => (SET_SCORE, &[member], &[score.to_bits()]),
            Edit::Score(member, None) => (REMOVE_SCORE, &[member], &[]),
            Edit::Append(StreamField { id, name, value }) => {
                (APPEND, &[name, value], &[id.time, id.sequence])
            }
            Edit::UndoAppend => unreachable!("what is taken back is not logged"),
        };
        self.operation(letter, strings, numbers)
    }

    fn operation(&mut self, letter: u8, strings: &[&Bytes], numbers: &[u64]) -> Result<()> {
        let lengths = strings.iter().map(|it| size_of::<u32>() + it.len());
        heap::reserve(
            &mut self.bytes,
            1 + lengths.sum::<usize>() + size_of_val(numbers),
        )?;
        self.bytes.push(letter);
        for string in strings {
            self.bytes.extend((string.len() as u32).to_le_bytes());
            self.bytes.extend_from_slice(string);
        }
        self.bytes
            .extend(numbers.iter().flat_map(|it| it.to_le_bytes()));
        Ok(())
    }
}

/// The records of a compacted log. The last is empty, so that damage to any other cannot pass for a
/// torn tail.
pub fn snapshot(keyspace: &Keyspace, time: Time) -> impl Iterator<Item = Result<Record>> {
    let mut changes = keyspace.snapshot().peekable();
    let mut key = None;
    let records = iter::from_fn(move || {
        changes.peek()?;
        let mut record = Record::new(time);
        record.key = key.take();
        while record.len() < SNAPSHOT_RECORD
            && let Some(change) = changes.next()
        {
            if let Err(error) = record.push(&change) {
                return Some(Err(error));
            }
        }
        key = record.key.clone();
        Some(Ok(record))
    });
    records.chain([Ok(Record::new(time))])
}

/// Reads the changes of a body.
pub(super) struct Decoder<'a> {
    pub rest: &'a [u8],
    /// The latest that the log has named.
    pub key: &'a mut Option<Bytes>,
}

impl Decoder<'_> {
    /// Any error but `OutOfMemory` means that what follows is no change.
    pub fn change(&mut self) -> Result<Change> {
        use letter::*;
        let edit = loop {
            break match u8::from_le_bytes(self.array()?) {
                CLEAR => return Ok(Change::Clear),
                KEY => {
                    *self.key = Some(self.string()?);
                    continue;
                }
                DELETE => Edit::Delete,
                EXPIRE => Edit::Expiry(Some(Time::from_le_bytes(self.array()?))),
                PERSIST => Edit::Expiry(None),
                STRING => Edit::String(self.string()?),
                PUSH_LEFT => Edit::Push(End::Left, self.string()?),
                POP_LEFT => Edit::Pop(End::Left),
                PUSH_RIGHT => Edit::Push(End::Right, self.string()?),
                POP_RIGHT => Edit::Pop(End::Right),
                ADD_MEMBER => Edit::Member(self.string()?, true),
                REMOVE_MEMBER => Edit::Member(self.string()?, false),
                SET_FIELD => Edit::Field(self.string()?, Some(self.string()?)),
                REMOVE_FIELD => Edit::Field(self.string()?, None),
                SET_SCORE => Edit::Score(self.string()?, Some(f64::from_le_bytes(self.array()?))),
                REMOVE_SCORE => Edit::Score(self.string()?, None),
                APPEND => Edit::Append(StreamField {
                    name: self.string()?,
                    value: self.string()?,
                    id: StreamId::new(self.number()?, self.number()?),
                }),
                _ => return Err(Error::Syntax),
            };
        };
        Ok(Change::Edit(self.key.clone().ok_or(Error::Syntax)?, edit))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(Error::Syntax)?;
        self.rest = rest;
        Ok(*array)
    }

    fn number(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn string(&mut self) -> Result<Bytes> {
        let length = u32::from_le_bytes(self.array()?) as usize;
        heap::copy(self.rest.split_off(..length).ok_or(Error::Syntax)?)
    }
}
