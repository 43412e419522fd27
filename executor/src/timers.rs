//! Pending timers: a binary heap whose entries can be found again, and so removed.
//!
//! `BinaryHeap` cannot remove an entry and `BTreeMap` allocates as it goes. Most timers are
//! time-outs that never fire, so both matter.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::mem;
use core::task::{Poll, Waker};

use slab::Slab;

/// Names a timer from `insert` until `remove`.
#[derive(Debug)]
pub(crate) struct Key(usize);

/// Ordered by deadline, then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    deadline: u64,
    sequence: u64,
    slot: usize,
}

struct Slot {
    /// `None` once the timer has fired.
    waker: Option<Waker>,
    /// The place of the timer's entry, while it has a waker.
    position: usize,
}

#[derive(Default)]
struct Heap {
    entries: Vec<Entry>,
    slots: Slab<Slot>,
    sequence: u64,
}

impl Heap {
    fn insert(&mut self, deadline: u64, waker: Waker) -> usize {
        let position = self.entries.len();
        let waker = Some(waker);
        let slot = self.slots.insert(Slot { waker, position });
        self.sequence += 1;
        let entry = Entry {
            deadline,
            sequence: self.sequence,
            slot,
        };
        self.entries.push(entry);
        self.settle(entry, position);
        slot
    }

    /// Takes a timer out of the heap, if it is there. Its slot stays reserved.
    fn disarm(&mut self, slot: usize) -> Option<Waker> {
        let waker = self.slots[slot].waker.take()?;
        let position = self.slots[slot].position;
        self.entries.swap_remove(position);
        if let Some(&moved) = self.entries.get(position) {
            self.settle(moved, position);
        }
        Some(waker)
    }

    /// Moves `entry` up or down from `position` to where it belongs.
    fn settle(&mut self, entry: Entry, mut position: usize) {
        while let Some(other) = self.out_of_order(entry, position) {
            self.place(self.entries[other], position);
            position = other;
        }
        self.place(entry, position);
    }

    /// The parent or child with which `entry` would have to swap, if it were at `position`.
    fn out_of_order(&self, entry: Entry, position: usize) -> Option<usize> {
        if position > 0 && entry < self.entries[(position - 1) / 2] {
            return Some((position - 1) / 2);
        }
        let children = 2 * position + 1..self.entries.len().min(2 * position + 3);
        children
            .min_by_key(|&child| self.entries[child])
            .filter(|&child| self.entries[child] < entry)
    }

    fn place(&mut self, entry: Entry, position: usize) {
        self.entries[position] = entry;
        self.slots[entry.slot].position = position;
    }
}

/// Wakers are woken and dropped outside the heap's borrow, since they may set or cancel timers.
#[derive(Default)]
pub(crate) struct Timers {
    heap: RefCell<Heap>,
    /// A copy of the first entry's deadline, which every turn asks for.
    next_deadline: Cell<Option<u64>>,
}

impl Timers {
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<u64> {
        self.next_deadline.get()
    }

    pub(crate) fn insert(&self, deadline: u64, waker: Waker) -> Key {
        Key(self.change(|heap| heap.insert(deadline, waker)))
    }

    /// Ready if the timer has fired. Otherwise it will wake `waker`.
    pub(crate) fn poll(&self, key: &Key, waker: &Waker) -> Poll<()> {
        let _replaced = match &mut self.heap.borrow_mut().slots[key.0].waker {
            None => return Poll::Ready(()),
            Some(known) if known.will_wake(waker) => return Poll::Pending,
            Some(known) => mem::replace(known, waker.clone()),
        };
        Poll::Pending
    }

    pub(crate) fn remove(&self, key: Key) {
        let _waker = self.change(|heap| {
            let waker = heap.disarm(key.0);
            heap.slots.remove(key.0);
            waker
        });
    }

    /// Wakes the timers that are due at `now`, earliest first.
    #[inline]
    pub(crate) fn fire(&self, now: u64) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.fire_earliest();
        }
    }

    #[cold]
    fn fire_earliest(&self) {
        if let Some(waker) = self.change(|heap| heap.disarm(heap.entries[0].slot)) {
            waker.wake();
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut Heap) -> R) -> R {
        let mut heap = self.heap.borrow_mut();
        let result = change(&mut heap);
        self.next_deadline
            .set(heap.entries.first().map(|entry| entry.deadline));
        result
    }
}
