//! Wakes from other threads, and the protocol that lets the owner sleep without missing one.
//!
//! Producers push on a stack and the owner swaps the whole stack out, so a thread that is preempted
//! half way holds nobody up. A queue with a reserve step and a commit step would.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ptr;

use crate::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};
use crate::atomic::{AtomicPtr, AtomicU64, fence};
use crate::task::{self, Header, Task};

/// The top of the stack after shutdown. No task has an odd address.
const CLOSED: *mut Header = ptr::without_provenance_mut(1);

pub(crate) struct Inbox {
    /// The newest task. The inbox has an atomic reference to every task linked from here.
    top: AtomicPtr<Header>,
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

    /// Queues a task and wakes the owner if need be. A closed inbox drops the reference.
    ///
    /// # Safety
    /// The caller gives an atomic reference up and has another, and has just set the task's `is_woken`.
    #[cold]
    pub(crate) unsafe fn push(&self, task: Task) {
        let mut top = self.top.load(Relaxed);
        loop {
            if top == CLOSED {
                // SAFETY: the reference was never published, so it is still ours.
                return unsafe { task::release(task) };
            }
            // SAFETY: the caller's other reference keeps the task.
            unsafe { task::remote(task) }.next.store(top, Relaxed);
            // Release pairs with `take` and `close`, which follow the link.
            match self
                .top
                .compare_exchange(top, task.as_ptr(), Release, Relaxed)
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

    /// Hands over the queued tasks and their references, oldest first. For the owner only, once it
    /// [has tasks](Self::has_tasks): only the owner closes the inbox, so the swap cannot reopen it.
    pub(crate) fn take(&self, accept: impl FnMut(Task)) {
        self.replace(ptr::null_mut(), accept);
    }

    /// Drops the queued references, and has producers drop theirs from now on. For the owner only.
    pub(crate) fn close(&self) {
        // SAFETY: `replace` hands over the inbox's reference.
        self.replace(CLOSED, |task| unsafe { task::release(task) });
    }

    fn replace(&self, top: *mut Header, mut accept: impl FnMut(Task)) {
        let mut newest = self.top.swap(top, AcqRel);
        if newest == CLOSED {
            return;
        }
        // SAFETY: the swap made the whole chain ours, with its references. A link is used before its task is handed over.
        let link = |task| &unsafe { task::remote(task) }.next;
        let mut oldest = ptr::null_mut();
        while let Some(task) = Task::new(newest) {
            newest = link(task).load(Relaxed);
            link(task).store(oldest, Relaxed);
            oldest = task.as_ptr();
        }
        while let Some(task) = Task::new(oldest) {
            oldest = link(task).load(Relaxed);
            accept(task);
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
