//! The bookkeeping of untyped memory: a tree of splits, with a block of its own for each object.
//!
//! An untyped can be reused only when all that was made from it is gone, so sharing one between
//! objects would let one survivor pin the rest. Here a block is halved until it fits, except that
//! small blocks are cut 32 at a time. Parts are joined again only when something runs out, since
//! that costs a revoke, and on seL4 the zeroing of the whole parent.
//!
//! A block is named by its slot. The heap grows through this allocator, so a block's record is its
//! entry in the slot table.

use super::slot_pool::{SlotList, SlotPool, User};
use crate::{Error, Resource, Result};
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::object::MAX_UNTYPED_BITS;

const FAN_OUT_BITS: usize = 5;
/// Larger blocks are only halved, so that large requests still find room.
const SLAB_BITS: usize = 17;

/// The kernel operations that the tree needs.
pub trait Splitter {
    /// Cuts a free block into `parts` of `bits` each, or leaves it whole.
    fn split(&mut self, block: usize, bits: usize, parts: SlotList) -> Result<()>;
    /// Undoes a split whose parts are all free.
    fn join(&mut self, block: usize);
}

pub struct Tree {
    pub slots: SlotPool,
    /// The free blocks of each size.
    free: [SlotList; MAX_UNTYPED_BITS + 1],
    free_bytes: usize,
    parts: usize,
    /// How many splits have only free parts.
    joinable: usize,
}

impl Tree {
    pub fn new(slots: SlotPool) -> Self {
        Self {
            slots,
            free: [SlotList::default(); _],
            free_bytes: 0,
            parts: 0,
            joinable: 0,
        }
    }

    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// How many parts the splits have made, each in a slot.
    pub fn parts(&self) -> usize {
        self.parts
    }

    /// Adds memory that the process was born with.
    pub fn add(&mut self, block: usize, bits: usize) {
        self.describe(block, bits, 0);
        self.give(block);
    }

    /// Takes a block of exactly `bits`.
    pub fn take(&mut self, bits: usize, kernel: &mut impl Splitter) -> Result<usize> {
        let mut size = (bits..=MAX_UNTYPED_BITS)
            .find(|&size| self.free[size].len() != 0)
            .ok_or(Error::OutOf(Resource::Memory))?;
        while size > bits {
            let step = if size <= SLAB_BITS && size - bits <= FAN_OUT_BITS {
                size - bits
            } else {
                1
            };
            self.split(size, step, kernel)?;
            size -= step;
        }
        self.free_bytes -= 1 << bits;
        Ok(self.pop(bits))
    }

    /// Takes back a block that has been revoked.
    pub fn give(&mut self, block: usize) {
        self.free_bytes += 1 << self.slots.table()[block].bits.load(Relaxed);
        self.push(block);
    }

    /// Undoes every split whose parts are all free.
    pub fn join_all(&mut self, kernel: &mut impl Splitter) {
        let table = self.slots.table();
        for size in 0..self.free.len() {
            if self.joinable == 0 {
                return;
            }
            for block in core::mem::take(&mut self.free[size]).iter(table) {
                let Some(parent) = self.parent(block).filter(|&own| self.is_joinable(own)) else {
                    self.free[size].push(table, block);
                    continue;
                };
                // The slot is emptied below, with the last part, before anyone can take it.
                self.slots.give(SlotList::of_one(block));
                self.parts -= 1;
                table[parent].free_parts.fetch_sub(1, Relaxed);
                if table[parent].parts.fetch_sub(1, Relaxed) == 1 {
                    kernel.join(parent);
                    self.joinable -= 1;
                    self.push(parent);
                }
            }
        }
    }

    fn split(&mut self, bits: usize, step: usize, kernel: &mut impl Splitter) -> Result<()> {
        let parts = self.slots.take(User::Sdk, 1 << step);
        let parts = parts.ok_or(Error::OutOf(Resource::Slots))?;
        let (table, block) = (self.slots.table(), self.pop(bits));
        kernel.split(block, bits - step, parts).inspect_err(|_| {
            self.push(block);
            self.slots.give(parts);
        })?;
        table[block].parts.store(1 << step, Relaxed);
        self.parts += parts.len();
        for part in parts.iter(table) {
            self.describe(part, bits - step, block);
            self.push(part);
        }
        Ok(())
    }

    fn describe(&self, block: usize, bits: usize, parent: usize) {
        let entry = &self.slots.table()[block];
        entry.bits.store(bits as u8, Relaxed);
        entry.parent.store(parent as u32, Relaxed);
    }

    fn parent(&self, block: usize) -> Option<usize> {
        Some(self.slots.table()[block].parent.load(Relaxed) as usize).filter(|&slot| slot != 0)
    }

    fn is_joinable(&self, block: usize) -> bool {
        let entry = &self.slots.table()[block];
        entry.free_parts.load(Relaxed) == entry.parts.load(Relaxed)
    }

    fn push(&mut self, block: usize) {
        let table = self.slots.table();
        self.free[usize::from(table[block].bits.load(Relaxed))].push(table, block);
        if let Some(parent) = self.parent(block) {
            table[parent].free_parts.fetch_add(1, Relaxed);
            self.joinable += usize::from(self.is_joinable(parent));
        }
    }

    fn pop(&mut self, bits: usize) -> usize {
        let table = self.slots.table();
        let block = self.free[bits].pop(table).expect("the size has a block");
        if let Some(parent) = self.parent(block) {
            self.joinable -= usize::from(self.is_joinable(parent));
            table[parent].free_parts.fetch_sub(1, Relaxed);
        }
        block
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::slots::Entry;
    use crate::memory::slot_pool::tests::pool;
    use alloc::{collections::BTreeMap, vec::Vec};
    use core::ops::Range;
    use proptest::prelude::*;

    const SLOTS: usize = 4000;

    /// The addresses that each slot's untyped covers.
    struct Ranges(BTreeMap<usize, Range<usize>>, &'static [Entry]);

    impl Splitter for Ranges {
        fn split(&mut self, block: usize, bits: usize, parts: SlotList) -> Result<()> {
            let whole = self.0[&block].clone();
            assert_eq!(whole.len(), parts.len() << bits);
            for (slot, start) in parts.iter(self.1).zip(whole.step_by(1 << bits)) {
                assert_eq!(self.0.insert(slot, start..start + (1 << bits)), None);
            }
            Ok(())
        }

        fn join(&mut self, block: usize) {
            let whole = self.0[&block].clone();
            (self.0).retain(|_, part| part.len() >= whole.len() || !whole.contains(&part.start));
        }
    }

    proptest! {
        #[test]
        fn blocks_never_overlap_and_all_come_back(steps in prop::collection::vec((0..8, 4..20usize), 0..300)) {
            let mut tree = Tree::new(pool(2..SLOTS));
            let mut kernel = Ranges(BTreeMap::from([(1, 0..1 << 21)]), tree.slots.table());
            tree.add(1, 21);
            let mut held: Vec<(usize, Range<usize>)> = Vec::new();
            for (action, bits) in steps {
                match action {
                    0 => tree.join_all(&mut kernel),
                    1..=3 if !held.is_empty() => tree.give(held.swap_remove(bits % held.len()).0),
                    _ => if let Ok(block) = tree.take(bits, &mut kernel) {
                        let range = kernel.0[&block].clone();
                        prop_assert_eq!(range.len(), 1 << bits);
                        prop_assert!(held.iter().all(|(_, other)| other.end <= range.start || range.end <= other.start));
                        held.push((block, range));
                    },
                }
                let used: usize = held.iter().map(|(_, range)| range.len()).sum();
                prop_assert_eq!(tree.free_bytes(), (1 << 21) - used);
            }
            held.into_iter().for_each(|(block, _)| tree.give(block));
            tree.join_all(&mut kernel);
            prop_assert_eq!((tree.parts(), tree.slots.free()), (0, SLOTS - 2));
            prop_assert!(tree.take(21, &mut kernel).is_ok());
        }
    }
}
