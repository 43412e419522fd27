//! Deleted objects that still have content.
//!
//! Deleting a CNode deletes what it holds, which may be more CNodes, to any depth and in cycles.
//! Instead of recursing, the deletion of an object's last capability adds the object here, and its
//! content is then deleted one piece at a time. The list is a stack threaded through the deleted
//! objects themselves, so it takes no memory, and the work can stop after any piece.

use crate::object::operation::Operation;
use crate::object::queue::WaitQueue;
use crate::object::reference::{Link, Ref};
use crate::object::slot::{Slot, Slots, SlotsStart};
use crate::object::thread::Thread;
use crate::object::waiter::Waiter;
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

/// One piece of a deleted object.
pub enum Piece {
    /// A slot to empty.
    Slot(Ref<Slot>),
    /// A thread or an operation to take out of the deleted queue that it waits in.
    Waiter(Ref<Waiter>),
    /// An operation whose owner has lost its syscall buffer.
    Operation(Ref<Operation>),
    /// A queue or an owner had nothing left, and is off the list. There may be any number of those.
    Nothing,
}

/// The deleted objects.
pub struct Deferred {
    /// The newest array of slots. The `note` of its first slot is how far the next array lies from
    /// it, and that of its second is how many of its own slots are left.
    top: Cell<Option<SlotsStart>>,
    depth: Cell<usize>,
    queues: Link<WaitQueue>,
    /// Threads, alive or not, that have operations and no syscall buffer.
    owners: Link<Thread>,
    /// Physical bounds around everything added since this was last empty.
    lowest: Cell<usize>,
    highest: Cell<usize>,
}

impl Deferred {
    pub const fn new() -> Self {
        Self {
            top: Cell::new(None),
            depth: Cell::new(0),
            queues: Cell::new(None),
            owners: Cell::new(None),
            lowest: Cell::new(0),
            highest: Cell::new(0),
        }
    }

    /// The number of arrays of slots.
    #[inline]
    pub fn depth(&self) -> usize {
        self.depth.get()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.depth() == 0 && self.queues.get().is_none() && self.owners.get().is_none()
    }

    /// Whether a deleted object may still lie in this physical memory.
    #[inline]
    pub fn may_occupy(&self, memory: &Range<usize>) -> bool {
        !self.is_empty() && memory.start <= self.highest.get() && self.lowest.get() < memory.end
    }

    /// Adds the slots of a CNode, a thread or a sender table. There are at least two.
    pub fn add_slots(&self, slots: Slots) {
        assert!(slots.count() >= 2);
        let start = slots.start();
        self.enclose(start.physical());
        let below = self.top.replace(Some(start)).unwrap_or(start);
        slots.get(0).note.store(start.distance_to(below), Relaxed);
        slots.get(1).note.store(slots.count() as u32, Relaxed);
        self.depth.update(|depth| depth + 1);
    }

    /// Adds an endpoint or a notification, if anything waits on it.
    pub fn add_queue(&self, queue: Ref<WaitQueue>) {
        if queue.waiters.first().is_some() {
            self.enclose(queue.physical());
            queue.next_deleted.set(self.queues.replace(Some(queue)));
        }
    }

    /// Adds a thread whose syscall buffer is gone, if it has operations and is not here yet.
    pub fn add_owner(&self, owner: Ref<Thread>) {
        let buffer = &owner.buffer;
        if buffer.operations.first().is_some() && buffer.next_removed.get().is_none() {
            self.enclose(owner.physical());
            let next = self.owners.replace(Some(owner));
            buffer.next_removed.set(next.or(Some(owner)));
        }
    }

    /// The next piece, leaving the oldest `floor` arrays of slots to whoever added them.
    #[allow(unsafe_code)]
    pub fn next(&self, floor: usize) -> Option<Piece> {
        if let Some(queue) = self.queues.get() {
            if let Some(waiter) = queue.waiters.first() {
                return Some(Piece::Waiter(waiter));
            }
            self.queues.set(queue.next_deleted.take());
            return Some(Piece::Nothing);
        }
        if let Some(owner) = self.owners.get() {
            if let Some(operation) = owner.buffer.operations.first() {
                return Some(Piece::Operation(operation));
            }
            let next = owner.buffer.next_removed.take();
            self.owners.set(next.filter(|&next| next != owner));
            return Some(Piece::Nothing);
        }
        let start = self.top.get().filter(|_| self.depth() > floor)?;
        // SAFETY: `add_slots` checked that the array has two slots.
        let (link, counter) = unsafe { (start.at(0), start.at(1)) };
        let left = counter.note.load(Relaxed) - 1;
        counter.note.store(left, Relaxed);
        if left == 0 {
            // SAFETY: `add_slots` noted the distance to an array, which is still in the list.
            let below = unsafe { start.at_distance(link.note.load(Relaxed)) };
            self.top.set((below != start).then_some(below));
            self.depth.update(|depth| depth - 1);
        }
        // SAFETY: the counter began at the number of slots, and only this function lowers it.
        Some(Piece::Slot(unsafe { start.at(left as usize) }))
    }

    fn enclose(&self, address: usize) {
        if self.is_empty() {
            self.lowest.set(address);
            self.highest.set(address);
        }
        self.lowest.update(|lowest| lowest.min(address));
        self.highest.update(|highest| highest.max(address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::reference::leak;
    use crate::object::slot::Slot;

    /// Three CNodes of two slots, near each other as they are in the kernel's window.
    fn cnodes() -> [Slots; 3] {
        let slots: &[Slot; 6] = Box::leak(Box::default());
        [2, 0, 4].map(|start| Slots::new(&slots[start..][..2]))
    }

    fn next_slot(deferred: &Deferred, floor: usize) -> Option<Ref<Slot>> {
        match deferred.next(floor)? {
            Piece::Slot(slot) => Some(slot),
            _ => panic!("the next piece is no slot"),
        }
    }

    #[test]
    fn a_cnode_added_midway_is_emptied_first() {
        let (deferred, [outer, inner, last]) = (Deferred::new(), cnodes());
        deferred.add_slots(outer);
        assert_eq!(next_slot(&deferred, 0), Some(outer.get(1)));
        deferred.add_slots(inner);
        assert_eq!(next_slot(&deferred, 0), Some(inner.get(1)));
        assert_eq!(next_slot(&deferred, 0), Some(inner.get(0)));
        deferred.add_slots(last);
        let rest: Vec<_> = core::iter::from_fn(|| next_slot(&deferred, 0)).collect();
        assert_eq!(rest, [last.get(1), last.get(0), outer.get(0)]);
        assert!(deferred.is_empty());
    }

    #[test]
    fn older_deletions_are_left_and_keep_their_memory() {
        let (deferred, [theirs, ours, elsewhere]) = (Deferred::new(), cnodes());
        deferred.add_slots(theirs);
        deferred.add_slots(ours);
        assert_eq!(core::iter::from_fn(|| next_slot(&deferred, 1)).count(), 2);
        let occupied = |slots: Slots| {
            deferred.may_occupy(&(slots.start().physical()..slots.start().physical() + 1))
        };
        assert!(occupied(theirs));
        assert!(!occupied(elsewhere));
    }

    #[test]
    fn a_deleted_queue_yields_its_waiters_whatever_the_floor() {
        let (deferred, queue, thread) = (Deferred::new(), leak::<WaitQueue>(), leak::<Thread>());
        queue.waiters.add(thread.waiter());
        deferred.add_queue(queue);
        assert!(matches!(deferred.next(9), Some(Piece::Waiter(found)) if found == thread.waiter()));
        queue.waiters.remove(thread.waiter());
        assert!(matches!(deferred.next(9), Some(Piece::Nothing)));
        assert!(deferred.next(9).is_none() && deferred.is_empty());
    }

    #[test]
    fn each_queue_that_has_emptied_is_a_step_of_its_own() {
        let (deferred, waiter) = (Deferred::new(), leak::<Thread>().waiter());
        for _ in 0..100 {
            let queue = leak::<WaitQueue>();
            queue.waiters.add(waiter);
            deferred.add_queue(queue);
            queue.waiters.remove(waiter);
        }
        assert_eq!(core::iter::from_fn(|| deferred.next(0)).count(), 100);
    }
}
