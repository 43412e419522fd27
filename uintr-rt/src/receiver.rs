//! The receiving side.
#![allow(unsafe_code)]

use crate::Backend;
use crate::backend::{Interface, dispatch};
use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4_sys::extension::ring::Word;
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

/// A sleep that only a vector ends.
impl Default for Sleep {
    fn default() -> Self {
        Self {
            signal: None,
            requests: SleepFlags::empty(),
            deadline: NO_DEADLINE,
        }
    }
}

impl Sleep {
    /// Sends the signal by itself, when no kernel entry is to carry it.
    #[inline]
    pub(crate) fn send_signal(self) {
        self.signal.into_iter().for_each(trap::signal);
    }
}

/// The memory that a backend's handler shares with its thread.
#[derive(Default)]
#[repr(C)]
pub(crate) struct HandlerState {
    saved_register: AtomicUsize,
    interrupts: AtomicUsize,
}

/// The calling thread's user interrupts.
///
/// Every call that may learn of a pending vector records it here, and [`take`](Self::take) hands it out.
pub struct Receiver {
    notification: usize,
    pub(crate) has_sleep_call: bool,
    backend: Cell<Backend>,
    pending: Cell<usize>,
    pub(crate) handler: HandlerState,
    pub(crate) interrupts_seen: Cell<usize>,
    /// What the backend's own timer is set to.
    pub(crate) deadline: Cell<u64>,
    /// Not 0 while the thread sleeps, for senders to read.
    pub(crate) sleep_flag: Option<&'static Word>,
}

impl Receiver {
    /// A `Notify` receiver. `has_sleep_call` is whether the kernel has our extensions.
    ///
    /// # Safety
    /// `notification` is the notification bound to the calling thread, and stays so.
    pub unsafe fn new(notification: usize, has_sleep_call: bool) -> Self {
        Self {
            notification,
            has_sleep_call,
            backend: Cell::new(Backend::Notify),
            pending: Cell::new(0),
            handler: HandlerState::default(),
            interrupts_seen: Cell::new(0),
            deadline: Cell::new(NO_DEADLINE),
            sleep_flag: None,
        }
    }

    /// Tells senders in the page at `address` whether this thread sleeps. A backend that
    /// [uses a sender table](Backend::uses_sender_table) needs that, and its senders map the page read-only.
    ///
    /// # Safety
    /// The page is zeroed, is used for nothing else, and stays mapped while the receiver lives.
    pub unsafe fn exporting(mut self, address: usize) -> Self {
        // SAFETY: the caller keeps the page, whose first word is a valid atomic, for as long as `self`.
        // The reference never leaves `self`.
        self.sleep_flag = Some(unsafe { &*core::ptr::with_exposed_provenance(address) });
        self
    }

    /// Changes from `Notify` to `backend`.
    ///
    /// # Panics
    /// If that [uses a sender table](Backend::uses_sender_table), and `self` is not [`exporting`](Self::exporting).
    ///
    /// # Safety
    /// If the backend [exports a doorbell](Backend::exports_doorbell), the kernel has attached the
    /// calling thread to it. This is called once, and `self` does not move from here on.
    pub unsafe fn attach(&self, backend: Backend) {
        // SAFETY: the caller has attached the thread and pins `self`, whose drop stops the handler.
        unsafe { dispatch!(backend, B => B::attach(self)) };
        self.backend.set(backend);
    }

    /// The backend in use.
    #[inline]
    pub fn backend(&self) -> Backend {
        self.backend.get()
    }

    /// How often the handler has interrupted this thread. Always 0 under `Notify`.
    #[inline]
    pub fn interrupts(&self) -> usize {
        self.handler.interrupts.load(Relaxed)
    }

    /// Whether [`take`](Self::take) is worth calling.
    #[inline]
    pub fn has_pending(&self) -> bool {
        self.has_recorded() || self.interrupts() != self.interrupts_seen.get()
    }

    /// The vectors known to be pending, which it forgets. Cheap, and never enters the kernel.
    #[inline]
    pub fn take(&self) -> usize {
        if self.interrupts() != self.interrupts_seen.get() {
            dispatch!(self.backend(), B => B::claim_after_interrupt(self));
        }
        self.pending.take()
    }

    /// Records vectors that another syscall has taken from the bound notification, as a receive on
    /// an endpoint does.
    #[inline]
    pub fn record(&self, vectors: usize) {
        self.pending.set(self.pending.get() | vectors);
    }

    /// Asks for pending vectors that no handler has reported.
    pub fn look(&self) {
        dispatch!(self.backend(), B => B::claim(self));
    }

    /// Whether [`look`](Self::look) costs a kernel entry.
    #[inline]
    pub fn look_enters_kernel(&self) -> bool {
        dispatch!(self.backend(), B => B::LOOK_ENTERS_KERNEL)
    }

    /// Has the kernel run or hand off this thread's queued syscalls, without sleeping.
    #[inline]
    pub fn submit(&self, requests: SleepFlags) {
        self.record(trap::sleep(0, requests, NO_DEADLINE));
    }

    /// Sleeps until a vector is pending or the deadline comes. It may return early.
    #[inline(always)]
    pub fn sleep(&self, sleep: Sleep) {
        dispatch!(self.backend(), B => B::sleep(self, sleep));
    }
}

/// What the backends build on.
impl Receiver {
    #[inline]
    pub(crate) fn sleep_in_kernel(&self, sleep: Sleep) {
        let flags = sleep.requests | SleepFlags::WAIT;
        self.record(trap::sleep(
            sleep.signal.unwrap_or(0),
            flags,
            sleep.deadline,
        ));
    }

    pub(crate) fn receive(&self, block: bool) {
        // SAFETY: the caller of `new` has promised a notification in the slot, so the IPC buffer is
        // not written.
        self.record(unsafe { trap::wait(self.notification, block) });
    }

    #[inline]
    pub(crate) fn has_recorded(&self) -> bool {
        self.pending.get() != 0
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        dispatch!(self.backend(), B => B::detach());
    }
}
