//! The files and directories that clients have open.

use crate::{Error, Result};
use alloc::collections::BTreeMap;
use core::cell::RefCell;
use rel4::ipc::Caller;

/// For all processes together. One may open more only while it has fewer than are free.
const MAX_OPEN: usize = 8192;

const NOT_OPEN: Error = Error::invalid("the file is not open");

#[derive(Clone)]
pub struct Open<Node> {
    pub node: Node,
    pub can_read: bool,
    /// For a directory, whether anything within it may be changed.
    pub can_write: bool,
    pub appends: bool,
}

struct Table<Node> {
    /// By the connection and the client's number. `None` while it is being opened.
    open: BTreeMap<(u64, u64), Option<Open<Node>>>,
    /// By process.
    counts: BTreeMap<u64, usize>,
}

pub struct Handles<Node>(RefCell<Table<Node>>);

impl<Node: Clone> Handles<Node> {
    pub fn new() -> Self {
        Self(RefCell::new(Table {
            open: BTreeMap::new(),
            counts: BTreeMap::new(),
        }))
    }

    /// Keeps what `opening` gives under the number `id`, unless the client closes that meanwhile.
    pub async fn add(
        &self,
        caller: Caller,
        id: u64,
        opening: impl Future<Output = Result<Open<Node>>>,
    ) -> Result<()> {
        self.reserve(caller, id)?;
        let open = opening.await.inspect_err(|_| self.close(caller, id))?;
        let mut table = self.0.borrow_mut();
        *table
            .open
            .get_mut(&(caller.connection, id))
            .ok_or(NOT_OPEN)? = Some(open);
        Ok(())
    }

    fn reserve(&self, caller: Caller, id: u64) -> Result<()> {
        let Table { open, counts } = &mut *self.0.borrow_mut();
        if counts.get(&caller.process).copied().unwrap_or(0) >= MAX_OPEN - open.len() {
            return Err(Error::TooManyOpenFiles);
        }
        if open.insert((caller.connection, id), None).is_none() {
            *counts.entry(caller.process).or_default() += 1;
        }
        Ok(())
    }

    pub fn get(&self, caller: Caller, id: u64) -> Result<Open<Node>> {
        let table = self.0.borrow();
        (table.open.get(&(caller.connection, id)).cloned().flatten()).ok_or(NOT_OPEN)
    }

    pub fn close(&self, caller: Caller, id: u64) {
        self.close_range(caller, id, id);
    }

    pub fn close_all(&self, caller: Caller) {
        self.close_range(caller, 0, u64::MAX);
    }

    fn close_range(&self, caller: Caller, first: u64, last: u64) {
        let Table { open, counts } = &mut *self.0.borrow_mut();
        let keys = (caller.connection, first)..=(caller.connection, last);
        let closed = open.extract_if(keys, |_, _| true).count();
        match counts.remove(&caller.process) {
            Some(count) if count > closed => counts.insert(caller.process, count - closed),
            _ => None,
        };
    }
}
