//! Sleeping threads, earliest deadline first.
//!
//! This is a heap whose shape is a trie: the bits of a thread's address spell the path on which it
//! lies. So it needs no parent pointers and no balancing, and however many threads sleep, no
//! operation takes more steps than an address has bits.

use super::reference::{Link, Ref};
use super::thread::Thread;
use core::cell::Cell;

/// A thread's place in the heap.
#[derive(Default)]
pub struct Alarm {
    deadline: Cell<Option<u64>>,
    children: Cell<[Option<Ref<Thread>>; 2]>,
}

impl Alarm {
    fn child(&self, side: usize) -> &Link<Thread> {
        &self.children.as_array_of_cells()[side]
    }
}

/// The heap.
pub struct Deadlines {
    root: Link<Thread>,
}

fn side(thread: Ref<Thread>, depth: usize) -> usize {
    (thread.address() / size_of::<Thread>()) >> depth & 1
}

impl Deadlines {
    pub const fn new() -> Self {
        Self {
            root: Cell::new(None),
        }
    }

    pub fn earliest(&self) -> Option<(Ref<Thread>, u64)> {
        let thread = self.root.get()?;
        Some((thread, thread.alarm.deadline.get()?))
    }

    pub fn insert(&self, mut thread: Ref<Thread>, deadline: u64) {
        thread.alarm.deadline.set(Some(deadline));
        let (mut place, mut depth) = (&self.root, 0);
        while let Some(mut resident) = place.get() {
            if thread.alarm.deadline < resident.alarm.deadline {
                thread.alarm.children.swap(&resident.alarm.children);
                place.set(Some(thread));
                core::mem::swap(&mut thread, &mut resident);
            }
            place = resident.get().alarm.child(side(thread, depth));
            depth += 1;
        }
        place.set(Some(thread));
    }

    /// Takes the thread out, if it is in here.
    #[inline(always)]
    pub fn remove(&self, thread: Ref<Thread>) {
        if thread.alarm.deadline.get().is_some() {
            thread.alarm.deadline.set(None);
            self.unlink(thread);
        }
    }

    fn unlink(&self, thread: Ref<Thread>) {
        let (mut place, mut depth) = (&self.root, 0);
        while let Some(resident) = place.get().filter(|&resident| resident != thread) {
            place = resident.get().alarm.child(side(thread, depth));
            depth += 1;
        }
        // The hole sinks to a leaf, as the earlier child moves up into it.
        let mut children = thread.alarm.children.take();
        loop {
            let side = match children {
                [Some(left), Some(right)] => {
                    usize::from(right.alarm.deadline < left.alarm.deadline)
                }
                [left, _] => usize::from(left.is_none()),
            };
            place.set(children[side]);
            let Some(child) = children[side] else { return };
            children = child.alarm.children.replace(children);
            place = child.get().alarm.child(side);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::reference::leak;
    use proptest::prelude::*;
    use std::collections::HashMap;

    const THREADS: usize = 24;

    proptest! {
        #[test]
        fn the_earliest_is_that_of_a_plain_map(
            steps in prop::collection::vec((0..THREADS, prop::option::weighted(0.7, 0..50u64)), 0..200),
        ) {
            let threads: Vec<Ref<Thread>> = (0..THREADS).map(|_| leak()).collect();
            let (heap, mut model) = (Deadlines::new(), HashMap::new());
            for (index, deadline) in steps {
                heap.remove(threads[index]);
                model.remove(&threads[index].address());
                if let Some(deadline) = deadline {
                    heap.insert(threads[index], deadline);
                    model.insert(threads[index].address(), deadline);
                }
            }
            while let Some((thread, deadline)) = heap.earliest() {
                prop_assert_eq!(Some(&deadline), model.values().min());
                prop_assert_eq!(model.remove(&thread.address()), Some(deadline));
                heap.remove(thread);
            }
            prop_assert!(model.is_empty());
        }
    }
}
