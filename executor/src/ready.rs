//! The tasks that are ready to run: one list per priority, linked through their headers.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};

use crate::Priority;
use crate::task::{Header, Runnable};

/// The highest set bit of each byte. RV64GC has no instruction for it.
static HIGHEST_BIT: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 1;
    while byte < table.len() {
        table[byte] = byte.ilog2() as u8;
        byte += 1;
    }
    table
};

/// Owns the `Runnable` of every task linked from `head`.
#[derive(Default)]
struct Level {
    head: Cell<Option<NonNull<()>>>,
    /// The last task. Stale while the level is empty.
    tail: Cell<*const Header>,
}

#[derive(Default)]
pub(crate) struct ReadyQueue {
    levels: [Level; Priority::LEVELS],
    /// A bit for each level that has a task.
    occupied: Cell<u8>,
}

impl ReadyQueue {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.occupied.get() == 0
    }

    #[inline]
    pub(crate) fn push(&self, runnable: Runnable) {
        let task = runnable.into_raw();
        // SAFETY: the queue now owns the `Runnable`.
        let header = unsafe { Header::of(task) };
        header.set_next(ptr::null_mut());
        let number = header.priority.level();
        let level = self.level(number);
        let tail = level.tail.replace(header);
        if level.head.get().is_some() {
            // SAFETY: the level has tasks, so it owns the `Runnable` of its tail.
            unsafe { &*tail }.set_next(task.as_ptr());
        } else {
            level.head.set(Some(task));
            self.occupied.update(|bits| bits | 1 << number);
        }
    }

    /// Takes the oldest task of the highest priority.
    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        let occupied = self.occupied.get();
        let number = HIGHEST_BIT[usize::from(occupied)];
        let level = self.level(number);
        // SAFETY: `push` made the pointer, and the level gives it up below.
        let runnable = unsafe { Runnable::from_raw(level.head.get()?) };
        let next = NonNull::new(runnable.metadata().next());
        level.head.set(next);
        self.occupied
            .set(occupied ^ u8::from(next.is_none()) << number);
        Some(runnable)
    }

    /// Sets `ready` in the header of every queued task.
    pub(crate) fn mark(&self) {
        for level in &self.levels {
            let mut next = level.head.get();
            while let Some(task) = next {
                // SAFETY: the level owns the `Runnable`.
                let header = unsafe { Header::of(task) };
                header.ready.set(true);
                next = NonNull::new(header.next());
            }
        }
    }

    #[inline]
    fn level(&self, number: u8) -> &Level {
        // The remainder changes nothing, and is cheaper than a bounds check.
        &self.levels[usize::from(number) % Priority::LEVELS]
    }
}
