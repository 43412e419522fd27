//! The process's free slots and untyped memory, behind one lock. Nothing here uses the heap.

use super::addresses;
use super::untyped::{Block, Splitter, Tree};
use crate::bitmap::Bitmap;
use crate::cap::{OWN_CNODE, ObjectType, Path, Untyped};
use crate::lock::Lock;
use crate::syscall::{self, Invocation};
use crate::{Error, Resource, Result};
use core::ops::Range;
use rel4_sys::label::Label;

/// Slots from this number up are left to the program.
pub const MAX_SLOTS: usize = 1 << 17;

pub(super) static STORE: Lock<Store> = Lock::new(Store {
    slots: FreeSlots {
        bitmap: Bitmap::new([0; MAX_SLOTS / 64]),
        count: 0,
        in_splits: 0,
    },
    tree: Tree::new(),
});

pub(super) struct Store {
    slots: FreeSlots,
    tree: Tree,
}

struct FreeSlots {
    bitmap: Bitmap<[u64; MAX_SLOTS / 64]>,
    count: usize,
    in_splits: usize,
}

impl FreeSlots {
    fn take(&mut self, count: usize) -> Result<usize> {
        let first = self
            .bitmap
            .take(count)
            .ok_or(Error::OutOf(Resource::Slots))?;
        self.count -= count;
        Ok(first)
    }

    fn give(&mut self, first: usize, count: usize) {
        self.bitmap.give(first..first + count);
        self.count += count;
    }
}

impl Splitter for FreeSlots {
    fn split(&mut self, slot: usize, bits: usize, count: usize) -> Result<usize> {
        let first = self.take(count)?;
        let retyped = Untyped(slot).untyped_retype_blocking(
            ObjectType::Untyped,
            bits,
            OWN_CNODE,
            first,
            count,
        );
        retyped.inspect_err(|_| self.give(first, count))?;
        self.in_splits += count;
        Ok(first)
    }

    fn join(&mut self, slot: usize, first_part: usize, count: usize) {
        clean_up(Label::CNodeRevoke, slot)
            .trap()
            .expect("the allocator's own slots are valid");
        self.in_splits -= count;
        self.give(first_part, count);
    }
}

/// The revoke or delete of one of this process's slots.
pub(super) fn clean_up(label: Label, slot: usize) -> Invocation<0, 2> {
    let Path { root, index, depth } = Path::own(slot);
    Invocation {
        cptr: root.0,
        label,
        caps: [],
        words: [index, depth],
    }
}

pub fn add_slots(slots: Range<usize>) {
    STORE.with(|store| {
        store.slots.give(
            slots.start,
            slots.end.min(MAX_SLOTS).saturating_sub(slots.start),
        )
    });
}

pub fn add_untyped(slot: usize, bits: usize) {
    STORE.with(|store| store.tree.add(slot, bits));
}

/// Takes `count` consecutive slots.
pub(super) fn take_slots(count: usize) -> Result<usize> {
    persist(|store| store.slots.take(count))
}

/// Takes a block of `bits`, and `count` slots for its objects. Returns the block, its own slot, and
/// the first of theirs.
pub(super) fn take_block(bits: usize, count: usize) -> Result<(Block, usize, usize)> {
    persist(|Store { slots, tree }| {
        let block = tree.take(bits, slots)?;
        let first = slots.take(count).inspect_err(|_| tree.give(block))?;
        Ok((block, tree.slot(block), first))
    })
}

/// Tries again, if need be, after getting back all that has been freed.
fn persist<T>(attempt: impl Fn(&mut Store) -> Result<T>) -> Result<T> {
    STORE.with(&attempt).or_else(|_| {
        syscall::settle();
        STORE.with(|store| {
            store.tree.join_all(&mut store.slots);
            attempt(store)
        })
    })
}

/// What goes back to an allocator once the kernel has answered a clean-up.
#[derive(Clone, Copy)]
pub enum Release {
    Slot(usize),
    Objects {
        block: Block,
        first_slot: usize,
        count: u16,
    },
    Addresses {
        start: usize,
        length: usize,
    },
}

impl Release {
    #[inline(never)]
    pub fn run(self) {
        match self {
            Self::Slot(slot) => STORE.with(|store| store.slots.give(slot, 1)),
            Self::Objects {
                block,
                first_slot,
                count,
            } => STORE.with(|store| {
                store.tree.give(block);
                store.slots.give(first_slot, count.into());
            }),
            Self::Addresses { start, length } => addresses::give(start, length),
        }
    }
}

/// What this process has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes of untyped memory.
    pub free_memory: usize,
    /// Capability slots, counting those that the allocator borrows to keep track of memory.
    pub free_slots: usize,
}

/// What this process has left, once the calling thread's queued clean-ups are done.
pub fn usage() -> Usage {
    syscall::settle();
    STORE.with(|store| Usage {
        free_memory: store.tree.free_bytes(),
        free_slots: store.slots.count + store.slots.in_splits,
    })
}

pub(super) fn free_memory() -> usize {
    STORE.with(|store| store.tree.free_bytes())
}
