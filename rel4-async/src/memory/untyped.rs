//! The bookkeeping of untyped memory: a tree of splits, with a block of its own for each object.
//!
//! An untyped can be reused only when all that was made from it is gone, so sharing one between
//! objects would let one survivor pin the rest. Here a block is halved until it fits, except that
//! small blocks are cut 32 at a time. Halves are joined again only when something runs out, since
//! that costs a revoke, and on seL4 the zeroing of the whole parent.
//!
//! The heap grows through this allocator, so it keeps its records in a fixed table.

use crate::{Error, Resource, Result};
use rel4_sys::object::MAX_UNTYPED_BITS;

const MAX_SPLITS: usize = 4096;
const FAN_OUT_BITS: usize = 5;
/// Larger blocks are only halved, so that large requests still find room.
const SLAB_BITS: usize = 17;

/// The kernel operations that the tree needs.
pub trait Splitter {
    /// Cuts the untyped in `slot` into `count` of `bits` each, and returns the first one's slot.
    fn split(&mut self, slot: usize, bits: usize, count: usize) -> Result<usize>;
    /// Undoes a split.
    fn join(&mut self, slot: usize, first_part: usize, count: usize);
}

/// An untyped capability: one part of a split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    split: u16,
    part: u8,
}

/// Record 0 is never used, so that 0 can end a list and the table starts as zeroed memory.
#[derive(Clone, Copy)]
struct Split {
    first_slot: u32,
    free_parts: u32,
    /// Split 0 for memory that the process was born with.
    parent: Block,
    bits: u8,
    parts: u8,
    /// The list of splits of this size that have a free part, or of unused records.
    next: u16,
    previous: u16,
}

impl Split {
    const UNUSED: Self = Self {
        first_slot: 0,
        free_parts: 0,
        parent: Block { split: 0, part: 0 },
        bits: 0,
        parts: 0,
        next: 0,
        previous: 0,
    };

    fn is_joinable(&self) -> bool {
        self.parent.split != 0 && self.free_parts.count_ones() == self.parts.into()
    }
}

pub struct Tree {
    splits: [Split; MAX_SPLITS],
    with_free_parts: [u16; MAX_UNTYPED_BITS + 1],
    last_record: u16,
    unused_records: u16,
    free_bytes: usize,
    parts: usize,
}

impl Tree {
    pub const fn new() -> Self {
        Self {
            splits: [Split::UNUSED; MAX_SPLITS],
            with_free_parts: [0; MAX_UNTYPED_BITS + 1],
            last_record: 0,
            unused_records: 0,
            free_bytes: 0,
            parts: 0,
        }
    }

    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// How many parts the splits have made, each in a slot.
    pub fn parts(&self) -> usize {
        self.parts
    }

    pub fn slot(&self, block: Block) -> usize {
        self.splits[usize::from(block.split)].first_slot as usize + usize::from(block.part)
    }

    pub fn bits(&self, block: Block) -> usize {
        self.splits[usize::from(block.split)].bits.into()
    }

    /// Adds memory that the process was born with.
    pub fn add(&mut self, slot: usize, bits: usize) {
        self.record(Split::UNUSED.parent, slot, bits, 1);
        self.free_bytes += 1 << bits;
    }

    /// Takes a block of exactly `bits`.
    pub fn take(&mut self, bits: usize, kernel: &mut impl Splitter) -> Result<Block> {
        let mut size = (bits..=MAX_UNTYPED_BITS)
            .find(|&size| self.with_free_parts[size] != 0)
            .ok_or(Error::OutOf(Resource::Memory))?;
        while size > bits {
            if self.unused_records == 0 && usize::from(self.last_record) == MAX_SPLITS - 1 {
                return Err(Error::OutOf(Resource::Slots));
            }
            let step = if size <= SLAB_BITS && size - bits <= FAN_OUT_BITS {
                size - bits
            } else {
                1
            };
            let parent = self.take_part(size);
            size -= step;
            let first_slot = kernel
                .split(self.slot(parent), size, 1 << step)
                .inspect_err(|_| self.free_part(parent))?;
            self.record(parent, first_slot, size, 1 << step);
            self.parts += 1 << step;
        }
        self.free_bytes -= 1 << bits;
        Ok(self.take_part(bits))
    }

    /// Takes back a block that has been revoked.
    pub fn give(&mut self, block: Block) {
        self.free_bytes += 1 << self.bits(block);
        self.free_part(block);
    }

    /// Undoes every split whose parts are all free.
    pub fn join_all(&mut self, kernel: &mut impl Splitter) {
        for mut index in 1..=self.last_record {
            while let split = self.splits[usize::from(index)]
                && split.is_joinable()
            {
                kernel.join(
                    self.slot(split.parent),
                    split.first_slot as usize,
                    split.parts.into(),
                );
                self.parts -= usize::from(split.parts);
                self.unlink(index);
                self.splits[usize::from(index)] = Split {
                    next: self.unused_records,
                    ..Split::UNUSED
                };
                self.unused_records = index;
                self.free_part(split.parent);
                index = split.parent.split;
            }
        }
    }

    fn record(&mut self, parent: Block, first_slot: usize, bits: usize, parts: u8) {
        let index = match self.unused_records {
            0 => {
                self.last_record += 1;
                self.last_record
            }
            index => {
                self.unused_records = self.splits[usize::from(index)].next;
                index
            }
        };
        let free_parts = u32::MAX >> (u32::BITS - u32::from(parts));
        self.splits[usize::from(index)] = Split {
            first_slot: first_slot as u32,
            free_parts,
            parent,
            bits: bits as u8,
            parts,
            ..Split::UNUSED
        };
        self.link(index);
    }

    fn take_part(&mut self, bits: usize) -> Block {
        let index = self.with_free_parts[bits];
        let split = &mut self.splits[usize::from(index)];
        let part = split.free_parts.trailing_zeros() as u8;
        split.free_parts &= !(1 << part);
        if split.free_parts == 0 {
            self.unlink(index);
        }
        Block { split: index, part }
    }

    fn free_part(&mut self, block: Block) {
        if self.splits[usize::from(block.split)].free_parts == 0 {
            self.link(block.split);
        }
        self.splits[usize::from(block.split)].free_parts |= 1 << block.part;
    }

    fn link(&mut self, index: u16) {
        let split = &mut self.splits[usize::from(index)];
        let next = core::mem::replace(&mut self.with_free_parts[usize::from(split.bits)], index);
        (split.previous, split.next) = (0, next);
        self.splits[usize::from(next)].previous = index;
    }

    fn unlink(&mut self, index: u16) {
        let Split {
            previous,
            next,
            bits,
            ..
        } = self.splits[usize::from(index)];
        match previous {
            0 => self.with_free_parts[usize::from(bits)] = next,
            _ => self.splits[usize::from(previous)].next = next,
        }
        self.splits[usize::from(next)].previous = previous;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::{boxed::Box, vec, vec::Vec};
    use core::ops::Range;
    use proptest::prelude::*;

    /// The addresses that each slot's untyped covers.
    struct Ranges(Vec<Range<usize>>);

    impl Splitter for Ranges {
        fn split(&mut self, slot: usize, bits: usize, count: usize) -> Result<usize> {
            let whole = self.0[slot].clone();
            assert_eq!(whole.len(), count << bits);
            let first = self.0.len();
            self.0.extend(
                whole
                    .step_by(1 << bits)
                    .map(|start| start..start + (1 << bits)),
            );
            Ok(first)
        }

        fn join(&mut self, _: usize, first_part: usize, count: usize) {
            self.0[first_part..first_part + count].fill(0..0);
        }
    }

    proptest! {
        #[test]
        fn blocks_never_overlap_and_all_come_back(steps in prop::collection::vec((0..8, 4..20usize), 0..300)) {
            let (mut tree, mut kernel) = (Box::new(Tree::new()), Ranges(vec![0..1 << 21; 1]));
            tree.add(0, 21);
            let mut held: Vec<(Block, Range<usize>)> = Vec::new();
            for (action, bits) in steps {
                match action {
                    0 => tree.join_all(&mut kernel),
                    1..=3 if !held.is_empty() => tree.give(held.swap_remove(bits % held.len()).0),
                    _ => if let Ok(block) = tree.take(bits, &mut kernel) {
                        let range = kernel.0[tree.slot(block)].clone();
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
            prop_assert_eq!(tree.parts(), 0);
            prop_assert!(tree.take(21, &mut kernel).is_ok());
        }
    }
}
