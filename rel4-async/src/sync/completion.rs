//! The record of an operation in flight, through which its result reaches its future.

use super::WakerCell;
use core::cell::Cell;
use core::marker::{PhantomData, PhantomPinned};
use core::task::Waker;
use rel4_executor::LocalWaker;

/// The future owns it, and a queue of the same thread points at it until the operation completes. So
/// it is pinned, and it is not `Send`: the queue would write to it while another thread reads it.
pub struct Completion<T> {
    pub state: Cell<T>,
    waker: WakerCell,
    _pinned: PhantomPinned,
    _not_send: PhantomData<*const ()>,
}

impl<T> Completion<T> {
    #[inline(always)]
    pub const fn new(state: T) -> Self {
        Self {
            state: Cell::new(state),
            waker: WakerCell::new(),
            _pinned: PhantomPinned,
            _not_send: PhantomData,
        }
    }

    /// Has `task` woken on completion. Returns the waker of an earlier poll.
    #[inline(always)]
    pub fn wait(&self, task: &Waker, label: &'static &'static str) -> Option<LocalWaker> {
        self.waker.register(task, label)
    }

    /// Sets the final state, and returns the waker. Wake it last: the future may be gone after that.
    #[inline(always)]
    #[must_use]
    pub fn complete(&self, state: T) -> Option<LocalWaker> {
        self.state.set(state);
        self.waker.take()
    }
}
