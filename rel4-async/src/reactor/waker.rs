//! How other threads of the process wake this one.

use crate::base::context;
use crate::base::thread::{self, Thread};
use crate::sync::effective;
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use uintr_rt::Doorbell;

/// Wakers keep it, so it may outlive the thread.
pub struct ThreadWaker {
    thread: Arc<Thread>,
    /// For a sender on the thread's core, and for one on another.
    doorbells: [Doorbell; 2],
    was_remote: AtomicBool,
    /// What the doorbells need.
    _resources: Box<dyn Send + Sync>,
}

impl ThreadWaker {
    pub fn new(
        thread: Arc<Thread>,
        doorbells: [Doorbell; 2],
        resources: impl Send + Sync + 'static,
    ) -> Self {
        Self {
            thread,
            doorbells,
            was_remote: AtomicBool::new(false),
            _resources: Box::new(resources),
        }
    }

    /// Leaves the signal until the running poll has returned, if it would preempt the sender, which may
    /// hold a spin lock that this thread needs. Returns whether it did.
    pub(super) fn defer(self: &Arc<Self>) -> bool {
        let sender = thread::current();
        let preempts =
            sender.core == self.thread.core && effective(&self.thread) > effective(sender);
        let reactor = super::try_current().filter(|_| preempts && !context().wakes_at_once.get());
        reactor
            .inspect(|reactor| reactor.defer_wake(self))
            .is_some()
    }

    pub(super) fn wake(&self) {
        self.signal(thread::current().core != self.thread.core);
    }

    pub(super) fn signal(&self, is_remote: bool) {
        self.was_remote.store(is_remote, Relaxed);
        self.doorbells[usize::from(is_remote)].send_signal();
    }

    /// Whether the last wake came from another core, as a guess about the next.
    #[inline]
    pub(super) fn was_remote(&self) -> bool {
        self.was_remote.load(Relaxed)
    }
}
