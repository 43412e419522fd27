//! How much memory a server holds for its clients' calls.
//!
//! A process may have more only while it would then hold no more than is free. So one process gets
//! half of the budget at most, and the next finds half of the rest.

use super::spec::Spec;
use crate::base::{explain, facts, identity};
use crate::channel::Settings;
use crate::memory;
use crate::protocol::handle::MAX_HANDLES;
use crate::sync::Permits;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

pub struct Budget {
    limit: usize,
    held: Cell<usize>,
    by_process: RefCell<BTreeMap<u64, usize>>,
    /// Has no permits. Each waiter gets one when memory is given back.
    freed: Permits,
}

/// The memory of this process, or on the host that of a default child.
fn process_memory() -> usize {
    let free = Cell::new(facts::DEFAULT_CHILD_MEMORY);
    if facts::is_root() {
        _ = memory::spare(|spare| {
            free.set(spare.bytes);
            Ok(())
        });
    }
    identity::get().budget.unwrap_or(free.get())
}

/// The `memory` option, or else a quarter of what the process has, divided among its `servers`. That is
/// raised so that one client can have all its calls wait, with handlers of this size.
pub fn limit_for(spec: &Spec, servers: usize, handler_bytes: usize) -> usize {
    const FOR_LONG_CALLS: usize = 4 * Settings::DEFAULT.buffer_bytes;
    let least = FOR_LONG_CALLS + 2 * spec.capacity * handler_bytes;
    (spec.memory).unwrap_or_else(|| (process_memory() / 4 / servers).max(least))
}

/// What a client may hold of results that its tasks have not yet taken.
pub fn reply_copy_limit() -> usize {
    process_memory() / 4
}

/// What a handle counts as in a budget of `limit` bytes, so that the budgets of all `servers` hold at
/// most half of the handles that the process may have.
pub fn handle_bytes(limit: usize, servers: usize) -> usize {
    const LEAST: usize = 256;
    (limit / (MAX_HANDLES / 2) * servers).max(LEAST)
}

/// Logs a warning if clients could ask more of the service than its process has.
pub fn check_process(name: &str, spec: &Spec) {
    // A value is in memory twice while it is decoded or encoded.
    let (needed, own) = (
        spec.memory.unwrap_or(0) + 2 * spec.max_bytes,
        process_memory(),
    );
    if needed > own {
        let (needed, own) = (needed >> 10, own >> 10);
        explain::warn(format_args!(
            "`{name}` may need {needed} KiB for its calls, and this process has {own} KiB: \
             lower its `max_bytes` or `memory`, or give the process more"
        ));
    }
}

impl Budget {
    pub fn new(limit: usize) -> Rc<Self> {
        Rc::new(Self {
            limit,
            held: Cell::new(0),
            by_process: RefCell::default(),
            freed: Permits::new(0),
        })
    }

    /// Whether over a quarter is in use. Until then, any process has room for a short call.
    #[inline(always)]
    pub fn is_tight(&self) -> bool {
        self.held.get() > self.limit / 4
    }

    /// Whether the process would hold no more than is free.
    pub fn fits(&self, process: u64, bytes: usize) -> bool {
        let own = self.by_process.borrow().get(&process).copied();
        own.unwrap_or(0) + self.held.get() + 2 * bytes <= self.limit
    }

    /// A call that is too large to fit at all goes in while little else is held, and so one at a time.
    pub fn has_room(&self, process: u64, bytes: usize) -> bool {
        !self.is_tight() || self.fits(process, bytes)
    }

    /// Whether so many bytes fit whenever the budget is not tight.
    pub fn is_large_enough_for(&self, bytes: usize) -> bool {
        bytes <= self.limit / 4
    }

    pub async fn until_room(&self, process: u64, bytes: usize) {
        while !self.has_room(process, bytes) {
            _ = self.freed.take(&"memory for a call").await;
        }
    }

    /// Counts memory that is in use, whether or not there is room.
    pub fn charge(self: &Rc<Self>, process: u64, bytes: usize) -> Charge {
        let charge = Charge {
            budget: self.clone(),
            process,
            bytes: Cell::new(0),
        };
        charge.resize(bytes);
        charge
    }
}

/// Memory that counts against a process until this is dropped.
pub struct Charge {
    budget: Rc<Budget>,
    process: u64,
    bytes: Cell<usize>,
}

impl Charge {
    #[inline(never)]
    pub fn grow(&self, bytes: usize) {
        self.resize(self.bytes.get() + bytes);
    }

    /// Returns the bytes that it had.
    pub fn resize(&self, bytes: usize) -> usize {
        let (budget, before) = (&self.budget, self.bytes.replace(bytes));
        budget.held.update(|held| held - before + bytes);
        let mut by_process = budget.by_process.borrow_mut();
        let own = by_process.entry(self.process).or_default();
        *own = *own - before + bytes;
        if *own == 0 {
            by_process.remove(&self.process);
        }
        drop(by_process);
        if bytes < before {
            budget.freed.give_to_all();
        }
        before
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::vec::Vec;

    #[test]
    fn each_greedy_process_gets_half_of_what_the_others_left() {
        let budget = Budget::new(1024);
        let take_all = |process| {
            let next = || {
                budget
                    .has_room(process, 8)
                    .then(|| budget.charge(process, 8))
            };
            Vec::from_iter(core::iter::from_fn(next))
        };
        let charges = [1, 2, 3].map(take_all);
        assert_eq!(charges.each_ref().map(|own| 8 * own.len()), [512, 256, 128]);
        drop(charges);
        assert!(budget.held.get() == 0 && budget.by_process.borrow().is_empty());
    }
}
