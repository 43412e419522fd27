//! The unanswered requests of one end.
//!
//! A record's key has its position and a generation, so that a late, repeated or forged one matches
//! nothing. A client sends the key as the request's token, and a server gives it to the program.

use crate::entry::Entry;
use rel4_sys::protocol::channel::wire::{GENERATION, index_of};

#[derive(Clone, Copy)]
pub enum Use {
    /// The client's: this entry waits for the reply.
    Awaited(&'static Entry),
    /// The client's: a one-way message, or a call that was cancelled.
    Unwanted,
    /// The server's: the client's token.
    Received(usize),
}

#[derive(Clone, Copy)]
pub struct Record {
    key: usize,
    using: Option<Use>,
    next_free: usize,
}

impl Record {
    /// No key is 0.
    pub fn new(position: usize) -> Self {
        Self {
            key: GENERATION + position,
            using: None,
            next_free: position + 1,
        }
    }
}

pub struct Records {
    table: &'static mut [Record],
    first_free: usize,
}

impl Records {
    pub fn new(table: &'static mut [Record]) -> Self {
        Self {
            table,
            first_free: 0,
        }
    }

    pub fn is_full(&self) -> bool {
        self.first_free == self.table.len()
    }

    /// Returns the key. The table is not full.
    pub fn insert(&mut self, using: Use) -> usize {
        let record = &mut self.table[self.first_free];
        (record.using, self.first_free) = (Some(using), record.next_free);
        record.key
    }

    pub fn get(&self, key: usize) -> Option<Use> {
        self.table
            .get(index_of(key))
            .filter(|record| record.key == key)?
            .using
    }

    /// Frees a record that is in use.
    pub fn remove(&mut self, key: usize) {
        self.table[index_of(key)] = Record {
            key: key
                .checked_add(GENERATION)
                .unwrap_or(GENERATION + index_of(key)),
            using: None,
            next_free: self.first_free,
        };
        self.first_free = index_of(key);
    }

    /// Has the replies for the chosen entries dropped, and gives `each` their keys and the entries.
    pub fn abandon(
        &mut self,
        which: impl Fn(&Entry) -> bool,
        mut each: impl FnMut(usize, &'static Entry),
    ) {
        for record in self.table.iter_mut() {
            if let Some(Use::Awaited(entry)) = record.using
                && which(entry)
            {
                record.using = Some(Use::Unwanted);
                each(record.key, entry);
            }
        }
    }
}
