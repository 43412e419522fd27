//! The files and directories that clients have open.

use super::large_calls::LargeCalls;
use crate::{Error, Result};
use alloc::collections::btree_map::{BTreeMap, Entry};
use core::cell::RefCell;
use rel4::ipc::Caller;

/// For all processes together. One may open more only while it has fewer than are free.
const MAX_OPEN: usize = 10_240;

const NOT_OPEN: Error = Error::invalid("the file is not open");

#[derive(Clone)]
pub struct Open<Node> {
    pub node: Node,
    pub can_read: bool,
    /// For a directory, whether anything within it may be changed.
    pub can_write: bool,
    pub appends: bool,
    /// Whether a client's `Node` has it. It can then write just if its directory can.
    pub is_node: bool,
}

struct Process {
    open: usize,
    large_calls: LargeCalls,
}

struct Table<Node> {
    /// By the connection and the client's number. `None` while it is being opened.
    open: BTreeMap<(u64, u64), Option<Open<Node>>>,
    processes: BTreeMap<u64, Process>,
    /// For each connection that has something open.
    large_calls: BTreeMap<u64, LargeCalls>,
}

pub struct Handles<Node>(RefCell<Table<Node>>);

impl<Node: Clone> Handles<Node> {
    pub fn new() -> Self {
        Self(RefCell::new(Table {
            open: BTreeMap::new(),
            processes: BTreeMap::new(),
            large_calls: BTreeMap::new(),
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
        let Table {
            open,
            processes,
            large_calls,
        } = &mut *self.0.borrow_mut();
        if processes
            .get(&caller.process)
            .map_or(0, |process| process.open)
            >= MAX_OPEN - open.len()
        {
            return Err(Error::TooManyOpenFiles);
        }
        let process = processes.entry(caller.process).or_insert_with(|| Process {
            open: 0,
            large_calls: LargeCalls::of_new_process(),
        });
        (large_calls.entry(caller.connection)).or_insert_with(|| process.large_calls.sibling());
        process.open += usize::from(open.insert((caller.connection, id), None).is_none());
        Ok(())
    }

    pub fn large_calls(&self, caller: Caller) -> Result<LargeCalls> {
        let table = self.0.borrow();
        (table.large_calls.get(&caller.connection).cloned()).ok_or(NOT_OPEN)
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
        let Table {
            open,
            processes,
            large_calls,
        } = &mut *self.0.borrow_mut();
        let keys = (caller.connection, first)..=(caller.connection, last);
        let closed = open.extract_if(keys, |_, _| true).count();
        if open
            .range((caller.connection, 0)..=(caller.connection, u64::MAX))
            .next()
            .is_none()
        {
            large_calls.remove(&caller.connection);
        }
        if let Entry::Occupied(mut process) = processes.entry(caller.process) {
            process.get_mut().open -= closed;
            if process.get().open == 0 {
                process.remove();
            }
        }
    }
}
