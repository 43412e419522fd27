//! The waker of one waiting task.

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
