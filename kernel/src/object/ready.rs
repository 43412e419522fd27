//! What is ready to run on a core, by priority.

use super::queue::Queue;
use super::reference::Ref;
use super::thread::Thread;
use core::cell::Cell;

const PRIORITIES: usize = 1 << u8::BITS;
const GROUP: usize = u64::BITS as usize;

/// A priority or none, as one number that orders none below the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u16);

impl Rank {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(thread: Ref<Thread>) -> Self {
        Self(u16::from(thread.priority.get()) + 1)
    }

    #[inline]
    pub fn of_optional(thread: Option<Ref<Thread>>) -> Self {
        thread.map_or(Self::NONE, Self::of)
    }
}

/// A queue for each priority. A thread's priority must not change while it is in here.
#[repr(C)]
pub struct Ready<const ROLE: usize> {
    top: Cell<Rank>,
    occupied: [Cell<u64>; PRIORITIES / GROUP],
    queues: [Queue<ROLE>; PRIORITIES],
}

impl<const ROLE: usize> Ready<ROLE> {
    pub const fn new() -> Self {
        Self {
            top: Cell::new(Rank::NONE),
            occupied: [const { Cell::new(0) }; _],
            queues: [const { Queue::new() }; _],
        }
    }

    /// The highest priority in here.
    #[inline]
    pub fn top(&self) -> Rank {
        self.top.get()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.top() == Rank::NONE
    }

    /// The thread whose turn is next.
    #[inline]
    pub fn first(&self) -> Option<Ref<Thread>> {
        let priority = self.top().0.checked_sub(1)?;
        self.queues[usize::from(priority as u8)].first()
    }

    /// Every thread, in the order of their turns.
    pub fn iter(&self) -> impl Iterator<Item = Ref<Thread>> {
        self.queues.iter().rev().flat_map(Queue::iter)
    }

    #[inline]
    pub fn push_front(&self, thread: Ref<Thread>) {
        self.occupy(thread).push_front(thread);
    }

    #[inline]
    pub fn push_back(&self, thread: Ref<Thread>) {
        self.occupy(thread).push_back(thread);
    }

    #[inline]
    pub fn remove(&self, thread: Ref<Thread>) {
        let priority = usize::from(thread.priority.get());
        self.queues[priority].remove(thread);
        if self.queues[priority].first().is_none() {
            self.occupied[priority / GROUP].update(|bits| bits & !(1 << (priority % GROUP)));
            self.top.set(self.find_top());
        }
    }

    #[inline]
    fn occupy(&self, thread: Ref<Thread>) -> &Queue<ROLE> {
        let priority = usize::from(thread.priority.get());
        self.occupied[priority / GROUP].update(|bits| bits | 1 << (priority % GROUP));
        self.top.update(|top| top.max(Rank::of(thread)));
        &self.queues[priority]
    }

    #[inline]
    fn find_top(&self) -> Rank {
        let mut groups = self.occupied.iter().enumerate().rev();
        let top = groups.find_map(|(group, bits)| {
            Some(group * GROUP + bits.get().checked_ilog2()? as usize + 1)
        });
        Rank(top.unwrap_or(0) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::queue::AS_THREAD;
    use crate::object::reference::leak;
    use proptest::prelude::*;
    use std::cmp::Reverse;

    const PRIORITIES: [u8; 10] = [0, 0, 1, 63, 63, 63, 64, 200, 255, 255];

    proptest! {
        #[test]
        fn turns_come_as_in_a_stably_sorted_list(
            steps in prop::collection::vec((0..PRIORITIES.len(), any::<bool>()), 0..100),
        ) {
            let threads = PRIORITIES.map(|priority| {
                let thread = leak::<Thread>();
                thread.priority.set(priority);
                thread
            });
            let (ready, mut model) = (Ready::<AS_THREAD>::new(), Vec::new());
            for (index, to_front) in steps {
                let thread = threads[index];
                if model.contains(&thread) {
                    ready.remove(thread);
                    model.retain(|&other| other != thread);
                } else if to_front {
                    ready.push_front(thread);
                    model.insert(0, thread);
                } else {
                    ready.push_back(thread);
                    model.push(thread);
                }
                model.sort_by_key(|thread| Reverse(thread.priority.get()));
                prop_assert_eq!(&ready.iter().collect::<Vec<_>>(), &model);
                prop_assert_eq!(ready.first(), model.first().copied());
                prop_assert_eq!(ready.top(), Rank::of_optional(ready.first()));
            }
        }
    }
}
