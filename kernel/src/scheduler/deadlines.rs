//! Threads or workers that wait for a time, earliest deadline first.
//!
//! This is a heap whose shape is a trie: the bits of a thread's address spell the path on which it
//! lies. So it needs no parent pointers and no balancing, and however many threads sleep, no
//! operation takes more steps than an address has bits.

use crate::object::queue::AS_WORKER;
use crate::object::reference::{Link, Ref};
use crate::object::thread::{Deadline, Thread};
use core::cell::Cell;
use core::num::NonZero;

/// A place in the heap: one side of a thread, or the root.
type Place = Option<(Ref<Thread>, usize)>;

/// The heap, of the deadlines of threads or of their workers.
pub struct Deadlines<const ROLE: usize> {
    root: Link<Thread>,
}

fn side(thread: Ref<Thread>, depth: usize) -> usize {
    (thread.address() / size_of::<Thread>()) >> depth & 1
}

impl<const ROLE: usize> Deadlines<ROLE> {
    pub const fn new() -> Self {
        Self {
            root: Cell::new(None),
        }
    }

    pub fn earliest(&self) -> Option<(Ref<Thread>, u64)> {
        let thread = self.root.get()?;
        Some((thread, Self::of(&thread).time.get()?.get()))
    }

    /// The deadline is in the future, and so not 0.
    pub fn insert(&self, mut thread: Ref<Thread>, deadline: u64) {
        Self::of(&thread).time.set(NonZero::new(deadline));
        let (mut place, mut depth) = (None, 0);
        while let Some(mut resident) = self.link(&place).get() {
            if Self::of(&thread).time < Self::of(&resident).time {
                Self::of(&thread)
                    .children
                    .swap(&Self::of(&resident).children);
                self.link(&place).set(Some(thread));
                core::mem::swap(&mut thread, &mut resident);
            }
            place = Some((resident, side(thread, depth)));
            depth += 1;
        }
        self.link(&place).set(Some(thread));
    }

    /// Takes the thread out, if it is in here.
    #[inline(never)]
    pub fn remove(&self, thread: Ref<Thread>) {
        if Self::of(&thread).time.take().is_none() {
            return;
        }
        let (mut place, mut depth) = (None, 0);
        while let Some(resident) = self
            .link(&place)
            .get()
            .filter(|&resident| resident != thread)
        {
            place = Some((resident, side(thread, depth)));
            depth += 1;
        }
        // The hole sinks to a leaf, as the earlier child moves up into it.
        let mut children = Self::of(&thread).children.take();
        loop {
            let side = match children {
                [Some(left), Some(right)] => {
                    usize::from(Self::of(&right).time < Self::of(&left).time)
                }
                [left, _] => usize::from(left.is_none()),
            };
            self.link(&place).set(children[side]);
            let Some(child) = children[side] else { return };
            children = Self::of(&child).children.replace(children);
            place = Some((child, side));
        }
    }

    #[inline(always)]
    fn of(thread: &Thread) -> &Deadline {
        match ROLE {
            AS_WORKER => &thread.buffer.next_refill,
            _ => &thread.deadline,
        }
    }

    #[inline(always)]
    fn link<'a>(&'a self, place: &'a Place) -> &'a Link<Thread> {
        match place {
            Some((parent, side)) => &Self::of(parent).children.as_array_of_cells()[*side],
            None => &self.root,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::queue::AS_THREAD;
    use crate::object::reference::leak;
    use proptest::prelude::*;
    use std::collections::HashMap;

    const THREADS: usize = 24;

    proptest! {
        #[test]
        fn the_earliest_is_that_of_a_plain_map(
            steps in prop::collection::vec((0..THREADS, prop::option::weighted(0.7, 1..50u64)), 0..200),
        ) {
            let threads: Vec<Ref<Thread>> = (0..THREADS).map(|_| leak()).collect();
            let (heap, mut model) = (Deadlines::<AS_THREAD>::new(), HashMap::new());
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
