//! Wakes from other threads, and the protocol that lets the owner sleep without missing one.
//!
//! Producers push on a stack and the owner swaps the whole stack out, so a thread that is preempted
//! half way holds nobody up. A queue with a reserve step and a commit step would.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ptr::{self, NonNull};

use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::atomic::{AtomicPtr, AtomicU64, fence};
use crate::task::{Header, Runnable};

/// The top of the stack after shutdown. No task has an odd address.
const CLOSED: *mut () = ptr::without_provenance_mut(1);

pub(crate) struct Inbox {
    /// The newest task. The inbox owns the `Runnable` of every task linked from here.
    top: AtomicPtr<()>,
    /// Odd while the owner is online. Only the owner writes it, and each sleep gets a higher number.
    phase: AtomicU64,
    /// The latest sleep that a producer has called `wake` for.
    woken: AtomicU64,
    wake: Box<dyn Fn() + Send + Sync>,
    defer: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Inbox {
    pub(crate) fn new(
        wake: Box<dyn Fn() + Send + Sync>,
        defer: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        Self {
            top: AtomicPtr::new(ptr::null_mut()),
            phase: AtomicU64::new(1),
            woken: AtomicU64::new(0),
            wake,
            defer,
        }
    }

    /// Queues a task and wakes the owner if need be. A closed inbox drops the task.
    pub(crate) fn push(&self, runnable: Runnable) {
        let task = runnable.into_raw();
        // Acquire pairs with `close`: the task has lost its future before we drop it.
        let mut top = self.top.load(Acquire);
        loop {
            if top == CLOSED {
                // SAFETY: the pointer was never published, so it is still ours.
                drop(unsafe { Runnable::from_raw(task) });
                return;
            }
            // SAFETY: the pointer is not published yet, so the task is still ours.
            unsafe { Header::of(task) }.set_next(top);
            // Release pairs with `take` and `close`, which follow the link.
            match self
                .top
                .compare_exchange(top, task.as_ptr(), Release, Acquire)
            {
                Ok(_) => break,
                Err(newer) => top = newer,
            }
        }
        // Pairs with the fence in `prepare_sleep`: the owner sees the task, or we see its sleep.
        fence(SeqCst);
        let phase = self.phase.load(Relaxed);
        if phase & 1 == 0 && !(self.defer)() && self.woken.fetch_max(phase, Relaxed) < phase {
            (self.wake)();
        }
    }

    #[inline]
    pub(crate) fn has_tasks(&self) -> bool {
        self.top.load(Relaxed).addr() > CLOSED.addr()
    }

    /// Hands over the queued tasks, oldest first. For the owner only.
    #[inline]
    pub(crate) fn take(&self, accept: impl FnMut(Runnable)) {
        // Only the owner closes the inbox, so the swap cannot reopen it.
        if self.has_tasks() {
            self.replace(ptr::null_mut(), accept);
        }
    }

    /// Drops the queued tasks, and has producers drop theirs from now on. For the owner only.
    pub(crate) fn close(&self) {
        self.replace(CLOSED, drop);
    }

    #[cold]
    #[inline(never)]
    fn replace(&self, top: *mut (), mut accept: impl FnMut(Runnable)) {
        let mut newest = self.top.swap(top, AcqRel);
        if newest == CLOSED {
            return;
        }
        let mut oldest = ptr::null_mut();
        while let Some(task) = NonNull::new(newest) {
            // SAFETY: the swap made the whole chain ours.
            let header = unsafe { Header::of(task) };
            newest = header.next();
            header.set_next(oldest);
            oldest = task.as_ptr();
        }
        while let Some(task) = NonNull::new(oldest) {
            // SAFETY: `push` made the pointer, and the chain holds it once.
            let runnable = unsafe { Runnable::from_raw(task) };
            oldest = runnable.metadata().next();
            accept(runnable);
        }
    }

    /// Returns true if the inbox is empty and a push is sure to lead to a call of `wake`.
    #[inline]
    pub(crate) fn prepare_sleep(&self) -> bool {
        self.phase
            .store((self.phase.load(Relaxed) | 1) + 1, Relaxed);
        // Pairs with the fence in `push`.
        fence(SeqCst);
        if self.has_tasks() {
            self.end_sleep();
            return false;
        }
        true
    }

    #[inline]
    pub(crate) fn end_sleep(&self) {
        self.phase.store(self.phase.load(Relaxed) | 1, Relaxed);
    }
}
