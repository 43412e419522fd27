//! The process's free slots and untyped memory, behind one lock. Nothing here uses the heap.

use super::slot_pool::{SlotPool, User};
use super::untyped::{Block, Splitter, Tree};
use super::{PAGE_SIZE, addresses};
use crate::cap::{OWN_CNODE, ObjectType, Path, Untyped};
use crate::lock::Lock;
use crate::syscall::{self, Invocation};
use crate::{Error, Resource, Result};
use core::ops::Range;
use rel4_sys::label::Label;

pub(super) static STORE: Lock<Store> = Lock::new(Store {
    slots: SlotPool::new(),
    tree: Tree::new(),
});

pub(super) struct Store {
    slots: SlotPool,
    tree: Tree,
}

impl Splitter for SlotPool {
    fn split(&mut self, slot: usize, bits: usize, count: usize) -> Result<usize> {
        let first = self.take(User::Sdk, count)?;
        let retyped = Untyped(slot).untyped_retype_blocking(
            ObjectType::Untyped,
            bits,
            OWN_CNODE,
            first,
            count,
        );
        retyped.inspect_err(|_| self.give(first, count))?;
        Ok(first)
    }

    fn join(&mut self, slot: usize, first_part: usize, count: usize) {
        clean_up(Label::CNodeRevoke, slot)
            .trap()
            .expect("the allocator's own slots are valid");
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
    STORE.with(|store| store.slots.fill(slots));
}

pub fn add_untyped(slot: usize, bits: usize) {
    STORE.with(|store| store.tree.add(slot, bits));
}

/// Takes `count` consecutive slots.
pub(super) fn take_slots(user: User, count: usize) -> Result<usize> {
    persist(|store| store.slots.take(user, count))
}

/// Takes a block of `bits`, and `count` slots for its objects. Returns the block, its own slot, and
/// the first of theirs.
pub(super) fn take_block(bits: usize, user: User, count: usize) -> Result<(Block, usize, usize)> {
    persist(|Store { slots, tree }| {
        let block = tree.take(bits, slots)?;
        let first = slots.take(user, count).inspect_err(|_| tree.give(block))?;
        Ok((block, tree.slot(block), first))
    })
}

/// The size of a block that has been taken, as a power of two.
pub(super) fn bits_of(block: Block) -> usize {
    STORE.with(|store| store.tree.bits(block))
}

/// Refuses at once a number of frames that would take all that is left, and still fail.
pub(super) fn check_frames(count: usize) -> Result<()> {
    persist(|Store { slots, tree }| {
        if count > tree.free_bytes() / PAGE_SIZE {
            return Err(Error::OutOf(Resource::Memory));
        }
        // The splits that lead to the frames take some too.
        if count + count / 16 > slots.free(User::Sdk) {
            return Err(Error::OutOf(Resource::Slots));
        }
        Ok(())
    })
}

/// Tries again, if need be, after getting back all that has been freed.
fn persist<T>(attempt: impl Fn(&mut Store) -> Result<T>) -> Result<T> {
    STORE.with(&attempt).or_else(|_| {
        syscall::reclaim();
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
    Nothing,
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
            Self::Nothing => {}
        }
    }

    /// Gives back what the store holds, which needs no heap. Returns what is left to give.
    pub fn run_without_heap(self) -> Self {
        if matches!(self, Self::Addresses { .. }) {
            return self;
        }
        self.run();
        Self::Nothing
    }
}

/// What this process has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes of untyped memory.
    pub free_memory: usize,
    /// Capability slots, counting those that the allocator borrows to keep track of memory. A
    /// quarter of all slots is for [`Slot`](super::Slot)s and [`Owned`](super::Owned) objects, and the
    /// rest for mappings, the heap and threads.
    pub free_slots: usize,
}

/// What this process has left, once the calling thread's queued clean-ups are done.
pub fn usage() -> Usage {
    syscall::settle();
    syscall::reclaim();
    STORE.with(|Store { slots, tree }| Usage {
        free_memory: tree.free_bytes(),
        free_slots: slots.free(User::Program) + slots.free(User::Sdk) + tree.parts(),
    })
}
