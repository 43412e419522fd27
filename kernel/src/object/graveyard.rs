//! Deleted objects that still have content.
//!
//! Deleting a CNode deletes what it holds, which may be more CNodes, to any depth and in cycles.
//! Instead of recursing, the deletion of an object's last capability *buries* the object, and the
//! graveyard then yields its content one piece at a time. The graves are a stack threaded through
//! the dead objects themselves, so this takes no memory and can stop after any piece.

use super::queue::WaitQueue;
use super::reference::{Link, Ref};
use super::slot::{Slot, Slots};
use super::thread::Thread;
use core::cell::Cell;
use core::ops::Range;

/// One piece of a dead object.
pub enum Remains {
    /// A slot to empty.
    Slot(Ref<Slot>),
    /// A thread to take out of the dead queue that it waits in.
    Waiter(Ref<Thread>),
}

/// The dead objects.
pub struct Graveyard {
    /// The newest array of slots. The `note` of its first slot is how far the next array lies from
    /// it, and that of its second is how many of its own slots are left.
    top: Cell<Option<Slots>>,
    depth: Cell<usize>,
    queues: Link<WaitQueue>,
    /// Physical bounds around everything buried since the graveyard was last empty.
    lowest: Cell<usize>,
    highest: Cell<usize>,
}

impl Graveyard {
    pub const fn new() -> Self {
        Self {
            top: Cell::new(None),
            depth: Cell::new(0),
            queues: Cell::new(None),
            lowest: Cell::new(0),
            highest: Cell::new(0),
        }
    }

    /// The number of buried arrays of slots.
    #[inline]
    pub fn depth(&self) -> usize {
        self.depth.get()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.depth() == 0 && self.queues.get().is_none()
    }

    /// Whether a dead object may still lie in this physical memory.
    #[inline]
    pub fn may_occupy(&self, memory: &Range<usize>) -> bool {
        !self.is_empty() && memory.start <= self.highest.get() && self.lowest.get() < memory.end
    }

    /// Buries the `1 << radix` slots of a CNode or a thread. There are at least two.
    pub fn bury_slots(&self, slots: Slots, radix: u8) {
        self.enclose(slots.physical());
        let below = self.top.replace(Some(slots)).unwrap_or(slots);
        slots.get(0, 1).note.set(slots.distance_to(below));
        slots.get(1, 1).note.set(1 << radix);
        self.depth.update(|depth| depth + 1);
    }

    /// Buries an endpoint or a notification, if any thread waits on it.
    pub fn bury_queue(&self, queue: Ref<WaitQueue>) {
        if queue.threads.first().is_some() {
            self.enclose(queue.physical());
            queue.next_dead.set(self.queues.replace(Some(queue)));
        }
    }

    /// The next piece, leaving the oldest `floor` arrays of slots to whoever buried them.
    #[allow(unsafe_code)]
    pub fn exhume(&self, floor: usize) -> Option<Remains> {
        while let Some(queue) = self.queues.get() {
            match queue.threads.first() {
                Some(thread) => return Some(Remains::Waiter(thread)),
                None => self.queues.set(queue.next_dead.take()),
            }
        }
        let slots = self.top.get().filter(|_| self.depth() > floor)?;
        let counter = slots.get(1, 1);
        let left = counter.note.get() - 1;
        counter.note.set(left);
        if left == 0 {
            // SAFETY: `bury_slots` noted the distance to an array, which is still buried.
            let below = unsafe { slots.at_distance(slots.get(0, 1).note.get()) };
            self.top.set((below != slots).then_some(below));
            self.depth.update(|depth| depth - 1);
        }
        Some(Remains::Slot(slots.get(left as usize, u32::BITS as u8)))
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
        [2, 0, 4].map(|start| Slots::new(&slots[start..]))
    }

    fn next_slot(graveyard: &Graveyard, floor: usize) -> Option<Ref<Slot>> {
        match graveyard.exhume(floor)? {
            Remains::Slot(slot) => Some(slot),
            Remains::Waiter(thread) => panic!("{thread:?} is no slot"),
        }
    }

    #[test]
    fn a_cnode_buried_midway_is_emptied_first() {
        let (graveyard, [outer, inner, last]) = (Graveyard::new(), cnodes());
        graveyard.bury_slots(outer, 1);
        assert_eq!(next_slot(&graveyard, 0), Some(outer.get(1, 1)));
        graveyard.bury_slots(inner, 1);
        assert_eq!(next_slot(&graveyard, 0), Some(inner.get(1, 1)));
        assert_eq!(next_slot(&graveyard, 0), Some(inner.get(0, 1)));
        graveyard.bury_slots(last, 1);
        let rest: Vec<_> = core::iter::from_fn(|| next_slot(&graveyard, 0)).collect();
        assert_eq!(rest, [last.get(1, 1), last.get(0, 1), outer.get(0, 1)]);
        assert!(graveyard.is_empty());
    }

    #[test]
    fn older_graves_are_left_and_keep_their_memory() {
        let (graveyard, [theirs, ours, elsewhere]) = (Graveyard::new(), cnodes());
        graveyard.bury_slots(theirs, 1);
        graveyard.bury_slots(ours, 1);
        assert_eq!(core::iter::from_fn(|| next_slot(&graveyard, 1)).count(), 2);
        let occupied =
            |slots: Slots| graveyard.may_occupy(&(slots.physical()..slots.physical() + 1));
        assert!(occupied(theirs));
        assert!(!occupied(elsewhere));
    }

    #[test]
    fn a_dead_queue_yields_its_waiters_whatever_the_floor() {
        let (graveyard, queue, thread) = (Graveyard::new(), leak::<WaitQueue>(), leak());
        queue.threads.push_back(thread);
        graveyard.bury_queue(queue);
        assert!(matches!(graveyard.exhume(9), Some(Remains::Waiter(found)) if found == thread));
        queue.threads.remove(thread);
        assert!(graveyard.exhume(9).is_none() && graveyard.is_empty());
    }
}
