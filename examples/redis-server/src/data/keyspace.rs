//! All keys, with their values and expiries.

use super::{Change, Edit, Size, Time, Value};
use crate::{Bytes, Result};
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use core::hash::Hasher;
use core::mem::{replace, take};

/// What is known of a key.
#[derive(Debug, PartialEq)]
pub struct Entry {
    /// Never an empty collection.
    pub value: Value,
    /// When the key is removed.
    pub expiry: Option<Time>,
}

/// The data. It is in B-trees, which grow in small steps, and which no choice of keys makes slow.
#[derive(Debug, Default, PartialEq)]
pub struct Keyspace {
    entries: BTreeMap<Bytes, Entry>,
    /// The keys that have an expiry, the soonest first.
    expiries: BTreeSet<(Time, Bytes)>,
    /// All keys, in the order of their [`place`].
    places: BTreeSet<(u64, Bytes)>,
    size: Size,
}

/// A hash that is the same after a restart, and too long for a client to find many keys that share
/// one. It has 63 bits, since some clients keep a cursor in a signed number.
fn place(key: &[u8]) -> u64 {
    #[expect(deprecated, reason = "its successor is only in `std`")]
    let mut hasher = core::hash::SipHasher::new();
    hasher.write(key);
    hasher.finish() >> 1
}

/// How to take a change back, once all later ones have been.
pub enum Undo {
    /// Go back to this keyspace.
    Keyspace(Box<Keyspace>),
    /// Give the key this entry, or none.
    Entry(Bytes, Option<Entry>),
    /// Apply this edit, and then this expiry, which was lost if the key was removed.
    Edit(Bytes, Edit, Option<Time>),
}

impl Keyspace {
    /// A key's entry.
    pub fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &Bytes> {
        self.entries.keys()
    }

    /// The keys at this place or later, with their places. No change to another key moves one.
    pub fn keys_from(&self, place: u64) -> impl Iterator<Item = &(u64, Bytes)> {
        self.places.range((place, Bytes::default())..)
    }

    /// The room that it takes.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Removes the keys whose time has come.
    pub fn expire(&mut self, now: Time) {
        while let Some((_, key)) = self.expiries.first().filter(|(time, _)| *time <= now) {
            self.remove(&key.clone());
        }
    }

    /// The changes that make it from nothing.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.entries.iter().flat_map(|(key, entry)| {
            let expiry = entry.expiry.map(|time| Edit::Expiry(Some(time)));
            (entry.value.edits().chain(expiry)).map(|edit| Change::Edit(key.clone(), edit))
        })
    }

    /// Makes a change. After an error, nothing has changed.
    pub fn apply(&mut self, change: Change) -> Result<Undo> {
        let Change::Edit(key, edit) = change else {
            return Ok(Undo::Keyspace(Box::new(take(self))));
        };
        Ok(match edit {
            Edit::Delete => {
                let old = self.remove(&key);
                Undo::Entry(key, old)
            }
            Edit::String(bytes) => {
                let old = self.set_value(&key, Value::String(bytes));
                Undo::Entry(key, old)
            }
            Edit::Expiry(time) => {
                let old = self.set_expiry(&key, time);
                Undo::Edit(key, Edit::Expiry(old), old)
            }
            edit => self.edit_collection(key, edit)?,
        })
    }

    /// Takes the latest change back.
    pub fn undo(&mut self, undo: Undo) {
        match undo {
            Undo::Keyspace(old) => *self = *old,
            Undo::Entry(key, old) => {
                self.remove(&key);
                if let Some(old) = old {
                    self.insert(key, old);
                }
            }
            Undo::Edit(key, edit, expiry) => {
                let undone = self.apply(Change::Edit(key.clone(), edit));
                undone.expect("the change has left room for its reverse");
                self.set_expiry(&key, expiry);
            }
        }
    }

    fn edit_collection(&mut self, key: Bytes, edit: Edit) -> Result<Undo> {
        let Some(entry) = self.entries.get_mut(&key) else {
            let mut value = Value::empty_for(&edit)?;
            value.edit(edit)?;
            if !value.is_empty() {
                let expiry = None;
                self.insert(key.clone(), Entry { value, expiry });
            }
            return Ok(Undo::Entry(key, None));
        };
        let added = Size::of_edit(&edit);
        let (reverse, expiry) = (entry.value.edit(edit)?, entry.expiry);
        self.size += added;
        self.size -= Size::of_edit(&reverse);
        if entry.value.is_empty() {
            self.remove(&key);
        }
        Ok(Undo::Edit(key, reverse, expiry))
    }

    /// Returns the entry that the key had. An existing key stays where it is in the indices.
    fn set_value(&mut self, key: &Bytes, value: Value) -> Option<Entry> {
        let Some(entry) = self.entries.get_mut(key) else {
            let expiry = None;
            self.insert(key.clone(), Entry { value, expiry });
            return None;
        };
        self.size += value.size();
        self.size -= entry.value.size();
        let expiry = entry.expiry;
        Some(replace(entry, Entry { value, expiry }))
    }

    /// Returns the expiry that the key had. A missing key stays missing.
    fn set_expiry(&mut self, key: &[u8], expiry: Option<Time>) -> Option<Time> {
        // The index shares the map's copy of the key.
        let (key, mut entry) = self.entries.remove_entry(key)?;
        let old = replace(&mut entry.expiry, expiry);
        if let Some(time) = old {
            self.expiries.remove(&(time, key.clone()));
        }
        self.expiries.extend(expiry.map(|time| (time, key.clone())));
        self.entries.insert(key, entry);
        old
    }

    /// The key must be missing.
    fn insert(&mut self, key: Bytes, entry: Entry) {
        self.size += Size::of_item(key.len());
        self.size += entry.value.size();
        (self.expiries).extend(entry.expiry.map(|time| (time, key.clone())));
        self.places.insert((place(&key), key.clone()));
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let (key, entry) = self.entries.remove_entry(key)?;
        self.size -= Size::of_item(key.len());
        self.size -= entry.value.size();
        self.places.remove(&(place(&key), key.clone()));
        if let Some(time) = entry.expiry {
            self.expiries.remove(&(time, key));
        }
        Some(entry)
    }
}
