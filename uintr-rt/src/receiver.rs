//! The receiving side.
#![allow(unsafe_code)]

use crate::{Backend, aia};
use core::cell::Cell;
use rel4_sys::extension::{NO_DEADLINE, SleepFlags};
use rel4_sys::trap;

/// What goes with a sleep.
#[derive(Clone, Copy, Debug)]
pub struct Sleep {
    /// A notification to signal first, in the same kernel entry where possible.
    pub signal: Option<usize>,
    /// What the kernel does with this thread's queued syscalls.
    pub requests: SleepFlags,
    /// The value of `time` that ends the sleep. Stock seL4 cannot honour it.
    pub deadline: u64,
}

/// The calling thread's user interrupts.
///
/// Every call that may learn of a rung vector records it here, and [`take`](Self::take) hands it out.
pub struct Receiver {
    notification: usize,
    has_sleep_call: bool,
    backend: Cell<Backend>,
    pending: Cell<usize>,
    handler: aia::HandlerState,
    interrupts_seen: Cell<usize>,
    deadline: Cell<u64>,
}

impl Receiver {
    /// A `Notify` receiver.
    ///
    /// # Safety
    /// `notification` is the notification bound to the calling thread, and stays so.
    pub unsafe fn new(notification: usize, has_sleep_call: bool) -> Self {
        Self {
            notification,
            has_sleep_call,
            backend: Cell::new(Backend::Notify),
            pending: Cell::new(0),
            handler: aia::HandlerState::default(),
            interrupts_seen: Cell::new(0),
            deadline: Cell::new(NO_DEADLINE),
        }
    }

    /// Changes to the `Aia` backend.
    ///
    /// # Safety
    /// The calling thread is attached to a guest file, and `self` does not move from here on.
    pub unsafe fn enable_aia(&self) {
        // SAFETY: the caller pins `self`, and dropping it masks interrupts.
        unsafe { aia::enable(&self.handler) };
        self.backend.set(Backend::Aia);
    }

    /// The backend in use.
    #[inline]
    pub fn backend(&self) -> Backend {
        self.backend.get()
    }

    /// How often the handler has interrupted this thread. Always 0 under `Notify`.
    #[inline]
    pub fn interrupts(&self) -> usize {
        self.handler.interrupts()
    }

    /// Whether [`take`](Self::take) is worth calling.
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.pending.get() != 0 || self.interrupts() != self.interrupts_seen.get()
    }

    /// The vectors known to be rung, which it forgets. Cheap, and never enters the kernel.
    #[inline]
    pub fn take(&self) -> usize {
        if self.interrupts() != self.interrupts_seen.get() {
            self.claim_and_unmask();
        }
        self.pending.take()
    }

    /// Asks for rung vectors that no handler has reported. Under `Notify` this is a kernel entry.
    pub fn look(&self) {
        match self.backend() {
            Backend::Aia => self.record(aia::claim()),
            Backend::Notify => self.receive(false),
        }
    }

    /// Has the kernel run or hand off this thread's queued syscalls, without sleeping.
    #[inline]
    pub fn submit(&self, requests: SleepFlags) {
        self.record(trap::sleep(0, requests, NO_DEADLINE));
    }

    /// Sleeps until a vector is rung or the deadline comes. It may return early.
    #[inline]
    pub fn sleep(&self, sleep: Sleep) {
        match self.backend() {
            Backend::Notify if self.pending.get() != 0 => {
                sleep.signal.into_iter().for_each(trap::signal)
            }
            Backend::Notify if self.has_sleep_call => self.sleep_in_kernel(sleep),
            Backend::Notify => {
                sleep.signal.into_iter().for_each(trap::signal);
                self.receive(true);
            }
            Backend::Aia => self.sleep_on_file(sleep),
        }
    }

    #[inline]
    fn sleep_in_kernel(&self, sleep: Sleep) {
        let flags = sleep.requests | SleepFlags::WAIT;
        self.record(trap::sleep(
            sleep.signal.unwrap_or(0),
            flags,
            sleep.deadline,
        ));
    }

    fn sleep_on_file(&self, sleep: Sleep) {
        aia::mask();
        let in_kernel = sleep.signal.is_some() || !sleep.requests.is_empty();
        // Before the claim, since this write can race with a doorbell and hide it.
        if !in_kernel && self.deadline.replace(sleep.deadline) != sleep.deadline {
            aia::set_deadline(sleep.deadline);
        }
        self.record(aia::claim());
        if self.pending.get() != 0 {
            sleep.signal.into_iter().for_each(trap::signal);
        } else if in_kernel {
            self.sleep_in_kernel(sleep);
        } else {
            aia::wait(sleep.deadline != NO_DEADLINE);
        }
        self.claim_and_unmask();
    }

    fn claim_and_unmask(&self) {
        // Masked here, by the handler or by the sleep, so the count stands still.
        self.interrupts_seen.set(self.interrupts());
        self.record(aia::claim_after_wake());
        aia::unmask();
    }

    fn receive(&self, block: bool) {
        // SAFETY: the slot holds a notification, so the IPC buffer is not written.
        self.record(unsafe { trap::wait(self.notification, block) });
    }

    #[inline]
    fn record(&self, vectors: usize) {
        self.pending.set(self.pending.get() | vectors);
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.backend() == Backend::Aia {
            aia::mask();
        }
    }
}
