//! The waker of one waiting task.

use crate::base::context;
use crate::base::task::note_wait;
use core::cell::Cell;
use core::task::Waker;

/// Holds the last waker that was registered. For several waiters there is the wait list.
#[derive(Default)]
pub struct WakerCell(Cell<Option<Waker>>);

impl WakerCell {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    /// Keeps `task`, which waits for `label`, and returns the waker that was here.
    #[inline(always)]
    pub fn register(&self, task: &Waker, label: &'static &'static str) -> Option<Waker> {
        note_wait(label);
        self.0.replace(Some(task.clone()))
    }

    /// Whether it holds the waker of another task than `task`.
    #[inline(always)]
    pub fn is_taken_by_another(&self, task: &Waker) -> bool {
        self.take().is_some_and(|waker| {
            let is_another = !waker.will_wake(task);
            self.0.set(Some(waker));
            is_another
        })
    }

    #[inline(always)]
    pub fn take(&self) -> Option<Waker> {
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
