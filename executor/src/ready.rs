//! The tasks that are ready to run: one list per priority, linked through their headers.

#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::{self, NonNull};

use crate::Priority;
use crate::task::{Header, Runnable};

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
    /// The highest of those levels, or 0.
    top: Cell<u8>,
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
            self.top.update(|top| top.max(number));
        }
    }

    /// Takes the oldest task of the highest priority.
    #[inline]
    pub(crate) fn pop(&self) -> Option<Runnable> {
        let level = self.level(self.top.get());
        // SAFETY: `push` made the pointer, and the level gives it up below.
        let runnable = unsafe { Runnable::from_raw(level.head.get()?) };
        let next = NonNull::new(runnable.metadata().next());
        level.head.set(next);
        if next.is_none() {
            let occupied = self.occupied.get() ^ 1 << self.top.get();
            self.occupied.set(occupied);
            self.top.set(occupied.checked_ilog2().unwrap_or(0) as u8);
        }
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
