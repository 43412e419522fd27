//! The tasks that are ready to run: one list per priority, linked through their headers.
//!
//! Most threads use one priority nearly all the time. So the list of the highest priority that has
//! tasks is kept apart, where it needs no indexing.

#![allow(unsafe_code)]

use core::cell::Cell;

use crate::Priority;
use crate::task::Task;

#[derive(Default)]
struct List {
    head: Cell<Option<Task>>,
    /// Stale while the list is empty.
    tail: Cell<Option<Task>>,
}

impl List {
    /// # Safety
    /// As for [`ReadyQueue::push`].
    #[inline(always)]
    unsafe fn push(&self, task: Task) {
        // SAFETY: the caller vouches for this task, as earlier ones did for the tail of a list that has any.
        unsafe {
            task.as_ref().next.set(None);
            match self.head.get() {
                Some(_) => (self.tail.get().unwrap_unchecked().as_ref().next).set(Some(task)),
                None => self.head.set(Some(task)),
            }
        }
        self.tail.set(Some(task));
    }

    fn swap(&self, other: &Self) {
        self.head.swap(&other.head);
        self.tail.swap(&other.tail);
    }
}

#[derive(Default)]
pub(crate) struct ReadyQueue {
    /// The tasks of the priority `level`. It is empty only if all lists are.
    top: List,
    level: Cell<u8>,
    lower: [List; Priority::LEVELS],
    /// A bit for each of those that has a task.
    occupied: Cell<u8>,
}

impl ReadyQueue {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.top.head.get().is_none()
    }

    /// # Safety
    /// The task is in no ready queue, and stays allocated until it is popped.
    #[inline(always)]
    pub(crate) unsafe fn push(&self, task: Task) {
        // SAFETY: the caller's promise.
        unsafe {
            let level = task.as_ref().priority.level();
            match level == self.level.get() {
                true => self.top.push(task),
                false => self.push_at(level, task),
            }
        }
    }

    /// # Safety
    /// As for [`push`](Self::push).
    #[cold]
    #[inline(never)]
    unsafe fn push_at(&self, level: u8, task: Task) {
        let lower = |level: u8| {
            self.occupied.update(|bits| bits | 1 << level);
            &self.lower[usize::from(level)]
        };
        let list = if self.is_empty() {
            self.level.set(level);
            &self.top
        } else if level > self.level.get() {
            self.top.swap(lower(self.level.replace(level)));
            &self.top
        } else {
            lower(level)
        };
        // SAFETY: the caller's promise.
        unsafe { list.push(task) };
    }

    /// Takes the oldest task of the highest priority.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<Task> {
        let task = self.top.head.get()?;
        // SAFETY: a queued task is allocated.
        let next = unsafe { task.as_ref() }.next.get();
        self.top.head.set(next);
        if next.is_none() && self.occupied.get() != 0 {
            self.descend();
        }
        Some(task)
    }

    #[cold]
    #[inline(never)]
    fn descend(&self) {
        let level = self.occupied.get().ilog2() as u8;
        self.occupied.update(|bits| bits ^ 1 << level);
        self.level.set(level);
        self.top.swap(&self.lower[usize::from(level)]);
    }
}
