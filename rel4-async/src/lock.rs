//! A lock between threads. Waiters block in the kernel: one that spun would never let a holder of
//! lower priority on its own core finish.
#![allow(unsafe_code)]

use crate::cap::{Capability, Notification};
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use rel4_sys::trap;

/// Most holders are done in less time than a kernel entry takes.
const SPINS: usize = 200;

pub struct Lock<T> {
    /// The holder and its waiters.
    users: AtomicUsize,
    /// Signalled once for each hand-over. Only a holder signals, so signals cannot merge.
    notification: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: `with` gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            users: AtomicUsize::new(0),
            notification: AtomicUsize::new(0),
            value: UnsafeCell::new(value),
        }
    }

    /// Gives the lock a notification of its own. This must happen before a second thread starts.
    pub fn share(&self, notification: Notification) {
        self.notification.store(notification.cptr(), Relaxed);
    }

    /// Runs `section` with the lock held. It must not take this lock again.
    #[inline]
    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        if !self.try_lock() {
            self.contend();
        }
        // SAFETY: the lock is held.
        let result = section(unsafe { &mut *self.value.get() });
        if self.users.fetch_sub(1, AcqRel) > 1 {
            trap::signal(self.notification.load(Relaxed));
        }
        result
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.users.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    #[cold]
    fn contend(&self) {
        if (0..SPINS).any(|_| self.users.load(Relaxed) == 0 && self.try_lock()) {
            return;
        }
        if self.users.fetch_add(1, Acquire) > 0 {
            // SAFETY: the slot holds a notification, so the IPC buffer is not written.
            unsafe { trap::wait(self.notification.load(Relaxed), true) };
            // Pairs with the release in `with` by the thread that signalled.
            self.users.load(Acquire);
        }
    }
}
