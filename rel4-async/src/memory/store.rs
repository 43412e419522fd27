//! The process's free slots and untyped memory, behind one lock. Nothing here uses the heap.

use super::slot_pool::{SlotList, SlotPool, User};
use super::untyped::{Splitter, Tree};
use super::{PAGE_SIZE, large_blocks};
use crate::base::slots::table;
use crate::cap::ObjectType;
use crate::sync::Lock;
use crate::syscall::{self, Invocation, Release};
use crate::{Error, Resource, Result};
use core::ops::Range;
use rel4_sys::boot_info::slot::CNODE;
use rel4_sys::label::Label;

/// Slots that the SDK keeps for page tables and splits, beside those for the free pages.
const RESERVED_SLOTS: usize = 128;

static STORE: Lock<Option<Tree>> = Lock::new(None);

fn with<R>(section: impl FnOnce(&mut Tree) -> R) -> R {
    STORE.with(|tree| section(tree.as_mut().expect("`start` has set the store up")))
}

/// # Safety
/// The slots are empty, the untypeds unused, and nothing else uses either.
pub unsafe fn set_up(slots: Range<usize>, untypeds: impl Iterator<Item = (usize, usize)>) {
    // SAFETY: the pool empties only slots that have no owner.
    let empty = |slot| _ = unsafe { clean_up(Label::CNodeDelete, slot) }.trap();
    let mut tree = Tree::new(SlotPool::new(table(), slots, empty));
    untypeds.for_each(|(slot, bits)| tree.add(slot, bits));
    STORE.with(|store| *store = Some(tree));
}

struct Kernel;

impl Splitter for Kernel {
    fn split(&mut self, block: usize, bits: usize, parts: SlotList) -> Result<()> {
        // SAFETY: the tree owns the block and the slots.
        let mut retypes = unsafe { retypes(block, ObjectType::Untyped, bits, parts) };
        let split = retypes.try_for_each(|retype| retype.trap().map(drop));
        split.inspect_err(|_| self.join(block))
    }

    fn join(&mut self, block: usize) {
        // SAFETY: all parts of the block are free.
        let revoke = unsafe { clean_up(Label::CNodeRevoke, block) };
        revoke.trap().expect("the allocator's own slots are valid");
    }
}

/// The invocations that fill `slots` with objects, which lie one after another in `block`.
///
/// # Safety
/// The caller has taken the block and the slots, and keeps them until these have been carried out.
pub(super) unsafe fn retypes(
    block: usize,
    kind: ObjectType,
    size_argument: usize,
    slots: SlotList,
) -> impl Iterator<Item = Invocation<1, 6>> {
    slots.ranges(table()).map(move |range| {
        let words = [kind as usize, size_argument, 0, 0, range.start, range.len()];
        // SAFETY: the slots are the caller's, and have no handles of another kind.
        unsafe { Invocation::new(block, Label::UntypedRetype, [CNODE], words) }
    })
}

/// The revoke or delete of one of this process's slots.
///
/// # Safety
/// Nothing in use depends on what it deletes.
pub(super) unsafe fn clean_up(label: Label, slot: usize) -> Invocation<0, 2> {
    // SAFETY: the caller's promise is the same.
    unsafe { Invocation::new(CNODE, label, [], [slot, usize::BITS as usize]) }
}

/// The slots that are not needed to map the memory that is left.
fn spare_slots(tree: &mut Tree) -> usize {
    let for_pages = tree.free_bytes() / PAGE_SIZE * 9 / 8;
    (tree.slots.free()).saturating_sub(for_pages + RESERVED_SLOTS)
}

fn take_slots_of(tree: &mut Tree, user: User, count: usize) -> Result<SlotList> {
    let is_allowed = user == User::Sdk || count <= spare_slots(tree);
    let slots = is_allowed.then(|| tree.slots.take(user, count));
    slots.flatten().ok_or(Error::OutOf(Resource::Slots))
}

pub(super) fn take_slots(user: User, count: usize) -> Result<SlotList> {
    retry(|tree| take_slots_of(tree, user, count))
}

/// Takes a block of `bits`, and `count` slots for its objects.
pub(super) fn take_block(bits: usize, user: User, count: usize) -> Result<(usize, SlotList)> {
    retry(|tree| {
        let block = tree.take(bits, &mut Kernel)?;
        let slots = take_slots_of(tree, user, count).inspect_err(|_| tree.give(block))?;
        Ok((block, slots))
    })
}

/// Empties a slot behind the thread's queued syscalls, and then frees it.
///
/// # Safety
/// The caller has taken the slot, and gives it up. Nothing in use depends on its capability.
pub(super) unsafe fn free_slot(slot: usize) {
    let give_back = |[slot, _]: [usize; 2]| with(|tree| tree.slots.give(SlotList::of_one(slot)));
    // SAFETY: the caller gives the slot up, and the delete leaves it empty.
    unsafe { clean_up(Label::CNodeDelete, slot).detach(Release::new(give_back, [slot, 0], false)) };
}

/// Destroys the objects of a block behind the thread's queued syscalls, and then frees all.
///
/// # Safety
/// The caller has taken both, and gives them up. Nothing in use depends on the objects.
pub(super) unsafe fn free_block(block: usize, slots: SlotList) {
    let give_back = |[block, slots]: [usize; 2]| {
        with(|tree| {
            tree.give(block);
            tree.slots.give(SlotList::from_word(slots));
        });
    };
    // SAFETY: the caller gives them up, and the revoke leaves the block unused and the slots empty.
    unsafe {
        let release = Release::new(give_back, [block, slots.to_word()], false);
        clean_up(Label::CNodeRevoke, block).detach(release);
    }
}

/// Refuses at once a number of frames that would take all that is left, and still fail.
pub(super) fn check_frames(count: usize) -> Result<()> {
    retry(|tree| {
        if count > tree.free_bytes() / PAGE_SIZE {
            return Err(Error::OutOf(Resource::Memory));
        }
        // The splits that lead to the frames take some too.
        if count + count / 16 > tree.slots.free() {
            return Err(Error::OutOf(Resource::Slots));
        }
        Ok(())
    })
}

/// Tries again, if need be, after getting back all that has been freed.
fn retry<T>(attempt: impl Fn(&mut Tree) -> Result<T>) -> Result<T> {
    with(&attempt).or_else(|_| {
        large_blocks::trim();
        syscall::reclaim();
        with(|tree| {
            tree.join_all(&mut Kernel);
            attempt(tree)
        })
    })
}

/// What this process has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Bytes of untyped memory.
    pub free_memory: usize,
    /// Capability slots, counting those that the allocator borrows to keep track of memory.
    /// [`Slot`](super::Slot)s and [`Owned`](super::Owned) objects never get the last ones, which it
    /// would take to map the free memory.
    pub free_slots: usize,
}

/// What this process has left, once the calling thread's queued clean-ups are done.
pub fn usage() -> Usage {
    large_blocks::trim();
    syscall::settle();
    syscall::reclaim();
    with(|tree| Usage {
        free_memory: tree.free_bytes(),
        free_slots: tree.slots.free() + tree.parts(),
    })
}

/// The free bytes of [`usage`], without any syscall. What is still being freed does not count.
pub fn free_memory() -> usize {
    with(|tree| tree.free_bytes())
}

/// What the program could still take.
#[derive(Clone, Copy)]
pub struct Spare {
    pub bytes: usize,
    pub slots: usize,
}

/// Passes on what `check` says of the spare resources. Before a refusal counts, all that has been
/// freed is taken back.
pub fn spare(check: impl Fn(Spare) -> Result<()>) -> Result<()> {
    retry(|tree| {
        check(Spare {
            bytes: tree.free_bytes(),
            slots: spare_slots(tree),
        })
    })
}
