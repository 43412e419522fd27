//! The waker of one waiting task.

use crate::base::context;
use crate::base::task::{local_waker, note_wait};
use core::cell::Cell;
use core::task::Waker;
use rel4_executor::LocalWaker;

/// What a cell can hold.
pub trait Stored: Sized {
    /// A waker for `task`, which waits for `label`.
    fn of(task: &Waker, label: &'static &'static str) -> Self;
    fn will_wake(&self, task: &Waker) -> bool;
    fn wake(self);
}

impl Stored for Waker {
    #[inline(always)]
    fn of(task: &Waker, label: &'static &'static str) -> Self {
        note_wait(label);
        task.clone()
    }

    #[inline(always)]
    fn will_wake(&self, task: &Waker) -> bool {
        self.will_wake(task)
    }

    #[inline(always)]
    fn wake(self) {
        self.wake();
    }
}

impl Stored for LocalWaker {
    #[inline(always)]
    fn of(task: &Waker, label: &'static &'static str) -> Self {
        local_waker(task, label)
    }

    #[inline(always)]
    fn will_wake(&self, task: &Waker) -> bool {
        self.will_wake(task)
    }

    #[inline(always)]
    fn wake(self) {
        self.wake();
    }
}

/// Holds the last waker that was registered. For several waiters there is the wait list.
///
/// What other threads can reach needs a `Waker` in place of the cheaper default.
pub struct WakerCell<W = LocalWaker>(Cell<Option<W>>);

impl<W: Stored> Default for WakerCell<W> {
    fn default() -> Self {
        Self::new()
    }
}

impl<W: Stored> WakerCell<W> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// Keeps `task`, which waits for `label`, and returns the waker that was here.
    #[inline(always)]
    pub fn register(&self, task: &Waker, label: &'static &'static str) -> Option<W> {
        self.0.replace(Some(W::of(task, label)))
    }

    /// Like [`register`](Self::register), but false if the cell is taken by another task.
    #[inline(always)]
    pub fn register_unless_taken(&self, task: &Waker, label: &'static &'static str) -> bool {
        let waker = match self.take() {
            None => W::of(task, label),
            Some(waker) => {
                core::hint::cold_path();
                if !waker.will_wake(task) {
                    self.0.set(Some(waker));
                    return false;
                }
                note_wait(label);
                waker
            }
        };
        // The cell was emptied above, so there is nothing to drop.
        core::mem::forget(self.0.replace(Some(waker)));
        true
    }

    #[inline(always)]
    pub fn take(&self) -> Option<W> {
        self.0.take()
    }

    #[inline(always)]
    pub fn wake(&self) {
        if let Some(waker) = self.take() {
            waker.wake();
        }
    }
}

/// Wakes a task, and signals its thread even if that preempts this one. Left for later, the signal
/// would wait for whichever thread runs in this one's place.
pub fn wake_at_once(waker: Option<Waker>) {
    if let Some(waker) = waker {
        let before = context().wakes_at_once.replace(true);
        waker.wake();
        context().wakes_at_once.set(before);
    }
}
