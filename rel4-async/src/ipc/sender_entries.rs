//! The entries of a thread's sender table, through which its channels signal peers on other cores.

use crate::cap::{Notification, SenderTable};
use core::cell::Cell;
use rel4_sys::extension::SENDER_ENTRIES;

pub struct SenderEntries {
    table: SenderTable,
    is_used: [Cell<bool>; SENDER_ENTRIES],
}

impl SenderEntries {
    /// `table` is the calling thread's, and is empty.
    pub fn new(table: SenderTable) -> Self {
        Self {
            table,
            is_used: [const { Cell::new(false) }; _],
        }
    }

    /// An entry that does the work of `notification`. There is none if the table is full, the vector is
    /// too high for an entry, or the peer has gone. The notification then serves by itself.
    pub fn add(&self, notification: Notification) -> Option<u8> {
        let free = self.is_used.iter().position(|is_used| !is_used.get())?;
        let entry = free as u8;
        let filled = self.table.sender_table_set_blocking(entry, notification);
        self.is_used[free].set(filled.is_ok());
        filled.ok().map(|()| entry)
    }

    pub fn remove(&self, entry: u8) {
        _ = self.table.sender_table_clear_blocking(entry);
        self.is_used[usize::from(entry)].set(false);
    }
}
