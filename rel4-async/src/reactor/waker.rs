//! How other threads of the process wake this one.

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

    pub(super) fn wake(self: &Arc<Self>) {
        let sender = thread::current();
        let is_remote = sender.core != self.thread.core;
        self.was_remote.store(is_remote, Relaxed);
        match super::try_current() {
            // The signal would preempt the sender, which may hold a spin lock that this thread needs.
            // A loan counts: once it ends, the sender may not run again to send what it has deferred.
            Some(reactor) if !is_remote && self.thread.own_priority() > effective(sender) => {
                reactor.defer_wake(self.clone());
            }
            _ => self.signal(is_remote),
        }
    }

    pub(super) fn signal(&self, is_remote: bool) {
        self.doorbells[usize::from(is_remote)].ring();
    }

    /// Whether the last wake came from another core, as a guess about the next.
    #[inline]
    pub(super) fn was_remote(&self) -> bool {
        self.was_remote.load(Relaxed)
    }
}
