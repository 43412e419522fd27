//! The free capability slots. Its records are in the slot table, so it needs no heap.
//!
//! The program's slots count up from the start and the SDK's down from the end, so that a program
//! that takes several in a row gets consecutive ones. When the two meet, each takes the other's.

use crate::base::slots::Entry;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::object::RETYPE_FAN_OUT;

/// Who takes a slot.
#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Sdk,
    Program,
}

/// Slots that are linked through the table. They need not be consecutive.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotList {
    first: u32,
    count: u32,
}

impl SlotList {
    pub fn of_one(slot: usize) -> Self {
        let first = slot as u32;
        Self { first, count: 1 }
    }

    pub fn first(self) -> usize {
        self.first as usize
    }

    pub fn len(self) -> usize {
        self.count as usize
    }

    pub fn to_word(self) -> usize {
        self.first() << 32 | self.len()
    }

    pub fn from_word(word: usize) -> Self {
        let (first, count) = ((word >> 32) as u32, word as u32);
        Self { first, count }
    }

    pub fn push(&mut self, table: &[Entry], slot: usize) {
        table[slot].next.store(self.first, Relaxed);
        (self.first, self.count) = (slot as u32, self.count + 1);
    }

    #[inline]
    pub fn pop(&mut self, table: &[Entry]) -> Option<usize> {
        let slot = self.first();
        self.count = self.count.checked_sub(1)?;
        if self.count != 0 {
            self.first = table[slot].next.load(Relaxed);
        }
        Some(slot)
    }

    /// Each link is read before its slot is given out, so the caller may link that slot anew.
    #[inline]
    pub fn iter(mut self, table: &[Entry]) -> impl Iterator<Item = usize> {
        core::iter::from_fn(move || self.pop(table))
    }

    /// The same slots, as ranges of consecutive ones that one retype can fill.
    pub fn ranges(self, table: &[Entry]) -> impl Iterator<Item = Range<usize>> {
        let mut slots = self.iter(table).peekable();
        core::iter::from_fn(move || {
            let start = slots.next()?;
            let mut end = start + 1;
            while end - start < RETYPE_FAN_OUT && slots.next_if_eq(&end).is_some() {
                end += 1;
            }
            Some(start..end)
        })
    }
}

pub struct SlotPool {
    table: &'static [Entry],
    /// Those that have never been taken.
    unused: Range<usize>,
    /// The free ones below those are a binary heap, lowest first. This is its length.
    low: usize,
    /// The free ones above.
    high: SlotList,
    /// Those that were given back while another thread's syscall still used them.
    pinned: SlotList,
    /// Deletes what such a syscall may have put in a slot.
    empty: fn(usize),
}

impl SlotPool {
    pub const fn new(table: &'static [Entry], unused: Range<usize>, empty: fn(usize)) -> Self {
        let none = SlotList { first: 0, count: 0 };
        Self {
            table,
            unused,
            low: 0,
            high: none,
            pinned: none,
            empty,
        }
    }

    pub fn table(&self) -> &'static [Entry] {
        self.table
    }

    pub fn free(&mut self) -> usize {
        let pinned = core::mem::take(&mut self.pinned);
        self.give(pinned);
        self.unused.len() + self.low + self.high.len()
    }

    pub fn take(&mut self, user: User, count: usize) -> Option<SlotList> {
        if self.free() < count {
            return None;
        }
        let mut list = SlotList::default();
        for _ in 0..count {
            let slot = match user {
                User::Program => (self.pop_lowest().or_else(|| self.unused.next()))
                    .or_else(|| self.high.pop(self.table)),
                // Pushed from the highest down, the list counts up.
                User::Sdk => (self
                    .high
                    .pop(self.table)
                    .or_else(|| self.unused.next_back()))
                .or_else(|| self.pop_lowest()),
            };
            list.push(self.table, slot.expect("there are enough"));
        }
        Some(list)
    }

    /// Takes back empty slots.
    pub fn give(&mut self, slots: SlotList) {
        for slot in slots.iter(self.table) {
            let entry = &self.table[slot];
            if entry.is_pinned() {
                self.pinned.push(self.table, slot);
                continue;
            }
            if entry.take_may_be_filled() {
                (self.empty)(slot);
            }
            match slot < self.unused.start {
                _ if entry.is_worn_out() => {}
                true => self.push_low(slot),
                false => self.high.push(self.table, slot),
            }
        }
    }

    fn item(&self, position: usize) -> usize {
        self.table[position].heap_item.load(Relaxed) as usize
    }

    fn set_item(&self, position: usize, slot: usize) {
        self.table[position].heap_item.store(slot as u32, Relaxed);
    }

    fn push_low(&mut self, slot: usize) {
        let mut position = self.low;
        self.low += 1;
        while position != 0 && self.item((position - 1) / 2) > slot {
            self.set_item(position, self.item((position - 1) / 2));
            position = (position - 1) / 2;
        }
        self.set_item(position, slot);
    }

    fn pop_lowest(&mut self) -> Option<usize> {
        self.low = self.low.checked_sub(1)?;
        let (lowest, last, mut position) = (self.item(0), self.item(self.low), 0);
        while let Some(child) = (2 * position + 1..self.low.min(2 * position + 3))
            .min_by_key(|&child| self.item(child))
            .filter(|&child| self.item(child) < last)
        {
            self.set_item(position, self.item(child));
            position = child;
        }
        self.set_item(position, last);
        Some(lowest)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use alloc::collections::BTreeSet;
    use alloc::vec::Vec;
    use proptest::prelude::*;

    pub fn pool(unused: Range<usize>) -> SlotPool {
        let table = Vec::from_iter((0..unused.end).map(|_| Entry::default()));
        SlotPool::new(table.leak(), unused, drop)
    }

    proptest! {
        #[test]
        fn any_free_slots_serve_any_request(steps in prop::collection::vec((0..4, 1..40usize), 0..200)) {
            let mut pool = pool(16..300);
            let (mut free, mut held) = (BTreeSet::from_iter(16..300), Vec::new());
            for (action, count) in steps {
                if action == 0 && !held.is_empty() {
                    let list: SlotList = held.swap_remove(count % held.len());
                    free.extend(list.iter(pool.table));
                    pool.give(list);
                    continue;
                }
                let (user, count) = if action == 1 { (User::Sdk, count) } else { (User::Program, 1) };
                let lowest = free.first().copied().filter(|&slot| slot < pool.unused.end);
                let list = pool.take(user, count);
                prop_assert_eq!(list.is_some(), count <= free.len());
                if let Some(list) = list {
                    prop_assert!(user == User::Sdk || lowest.is_none_or(|slot| slot == list.first()));
                    prop_assert!(list.ranges(pool.table).flatten().eq(list.iter(pool.table)));
                    prop_assert!(list.iter(pool.table).all(|slot| free.remove(&slot)));
                    held.push(list);
                }
                prop_assert_eq!(pool.free(), free.len());
            }
        }
    }
}
