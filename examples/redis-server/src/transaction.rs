//! The changes that share one flush: made in memory at once, and kept ready to be taken back.

use crate::data::{Change, Edit, Entry, Keyspace, Size, Time, Undo, Value};
use crate::log::{self, Record};
use crate::{Bytes, Error, Result, heap};
use alloc::format;
use alloc::vec::Vec;

/// A collection's key is looked up again for each element, also when the log is read. So a long
/// one would multiply the time of a request with many elements.
const MAX_COLLECTION_KEY: usize = 1024;

/// What commands see beside the data.
#[derive(Clone, Copy)]
pub struct Context {
    /// The time of every command in the transaction. It must not be before the previous one's.
    pub now: Time,
    /// The data may not grow past this.
    pub limit: Size,
    /// Refuses every change, since the disk has no room even for a deletion.
    pub is_read_only: bool,
    /// For `INFO`.
    pub log: log::Status,
}

/// Dropping it keeps the changes. The caller first writes [`record`](Self::record) to the log.
pub struct Transaction<'a> {
    keyspace: &'a mut Keyspace,
    context: Context,
    record: Record,
    undo: Vec<Undo>,
    /// Changes must not add to the heap.
    is_short_of_memory: bool,
    random: fastrand::Rng,
}

impl<'a> Transaction<'a> {
    /// Begins by removing the keys that have expired, so that no command sees one.
    pub fn new(keyspace: &'a mut Keyspace, context: Context, seed: u64) -> Self {
        keyspace.expire(context.now);
        Self {
            keyspace,
            context,
            record: Record::new(context.now),
            undo: Vec::new(),
            is_short_of_memory: false,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// The data, with the changes so far.
    pub fn keyspace(&self) -> &Keyspace {
        self.keyspace
    }

    /// The changes so far, and the data that they have led to.
    pub fn record(&mut self) -> (&mut Record, &Keyspace) {
        (&mut self.record, self.keyspace)
    }

    /// Takes every change back.
    pub fn roll_back(mut self) {
        self.undo_after(0);
    }

    /// Runs one command, which takes effect as a whole or not at all.
    pub(crate) fn atomically<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (changes, length) = (self.undo.len(), self.record.len());
        run(self).inspect_err(|_| {
            self.undo_after(changes);
            self.record.truncate(length);
        })
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.keyspace.get(key)
    }

    /// A key's value, which must be of the type that `narrow` takes, such as [`Value::list`].
    pub(crate) fn value<T>(
        &self,
        key: &[u8],
        narrow: fn(&Value) -> Option<&T>,
    ) -> Result<Option<&T>> {
        let narrow = |entry| narrow(entry).ok_or(Error::WrongType);
        (self.get(key).map(|entry| narrow(&entry.value))).transpose()
    }

    pub(crate) fn random(&mut self) -> u64 {
        self.random.u64(..)
    }

    pub(crate) fn edit(&mut self, key: &Bytes, edit: Edit) -> Result<()> {
        let is_for_element = !matches!(edit, Edit::Delete | Edit::Expiry(_) | Edit::String(_));
        if is_for_element && key.len() > MAX_COLLECTION_KEY {
            return Err(Error::Other(format!(
                "the key of a collection has at most {MAX_COLLECTION_KEY} bytes"
            )));
        }
        self.apply(Change::Edit(key.clone(), edit))
    }

    /// After an error, [`atomically`](Self::atomically) takes back what was done.
    pub(crate) fn apply(&mut self, change: Change) -> Result<()> {
        if self.context.is_read_only {
            return Err(Error::DiskFull);
        }
        if self.undo.len().is_multiple_of(heap::CHANGES_PER_CHECK) {
            self.is_short_of_memory = heap::check_margin().is_err();
        }
        heap::reserve(&mut self.undo, 1)?;
        self.record.push(&change)?;
        let before = self.keyspace.size();
        self.undo.push(self.keyspace.apply(change)?);

        // What does not add to the data is always allowed, so that a client can make room.
        let (size, limit) = (self.keyspace.size(), self.context.limit);
        if size.memory > before.memory.max(limit.memory) {
            Err(Error::MaxMemory)
        } else if size.memory > before.memory && self.is_short_of_memory {
            Err(Error::OutOfMemory)
        } else if size.disk > before.disk.max(limit.disk) {
            Err(Error::DiskFull)
        } else {
            Ok(())
        }
    }

    fn undo_after(&mut self, changes: usize) {
        for undo in self.undo.drain(changes..).rev() {
            self.keyspace.undo(undo);
        }
    }
}
