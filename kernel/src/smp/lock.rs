//! Holding the kernel lock, and the state that this gives access to.
#![allow(unsafe_code)]

use super::protocol::{Lock, Seen, Waiter};
use super::remote::serve_call;
use super::sharing::SHARED_SYSCALLS;
use super::{Smp, Status};
use crate::arch::{cpu, interrupts};
use crate::bits::set_bits;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Relaxed, Release};

/// State that only a core with the kernel lock can reach.
#[repr(transparent)]
pub struct Locked<T>(pub(super) T);

// SAFETY: the content is lent only by a `Guard`, or for as long as a borrow of one, so only the core
// that holds the lock has it. A waiter uses its atomics, and the rest only in a remote call, during
// which the holder stands still. A core that shares the lock answers for what it touches.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(state: T) -> Self {
        Self(state)
    }

    /// The state, for a core that shows that it holds the lock.
    #[inline(always)]
    pub fn get<'k>(&'k self, _holder: &'k impl Smp) -> &'k T {
        &self.0
    }
}

impl<K: Smp> Locked<K> {
    /// Takes the lock, at boot or on the way in from a thread.
    ///
    /// # Safety
    /// This is the state of the core that runs this code, and that core has no other guard.
    #[inline(always)]
    pub unsafe fn enter(&'static self) -> Guard<K> {
        self.status().in_user_mode.swap(0, Release);
        acquire(self)
    }

    #[inline(always)]
    pub(super) fn status(&self) -> &Status {
        &self.0.core().status
    }

    #[inline(always)]
    pub(super) fn lock(&self) -> &Lock {
        self.0.lock()
    }
}

/// The lock, held. Whoever has only a borrow of the state cannot release it.
#[must_use]
pub struct Guard<K: 'static>(&'static Locked<K>);

impl<K> Deref for Guard<K> {
    type Target = K;

    #[inline(always)]
    fn deref(&self) -> &K {
        &self.0.0
    }
}

impl<K: Smp> Guard<K> {
    /// Releases the lock on the way out to a thread, and returns what its next trap must enter.
    #[inline(always)]
    pub fn exit(self) -> &'static Locked<K> {
        self.core().status.in_user_mode.store(1, Relaxed);
        release(self)
    }

    /// Runs `work` without the lock. It must be `Send`, so it cannot hold on to any object.
    pub fn unlocked(&mut self, work: impl FnOnce(&Status) + Send) {
        let core = release(Self(self.0));
        work(core.status());
        *self = acquire(core);
    }
}

#[inline(always)]
pub(super) fn acquire<K: Smp>(core: &'static Locked<K>) -> Guard<K> {
    let before = core.lock().request();
    if !before.is_free() {
        meet_other_core(core, before);
    }
    Guard(core)
}

#[cold]
fn meet_other_core<K: Smp>(core: &'static Locked<K>, before: Seen) {
    let guard = wait_for_turn(core, before);
    if guard.may_share() {
        (core.status().shared_syscalls).store(SHARED_SYSCALLS, Relaxed);
    }
}

#[inline(always)]
pub(super) fn release<K: Smp>(guard: Guard<K>) -> &'static Locked<K> {
    let to_interrupt = guard.core().to_interrupt.take();
    let before = guard.lock().release();
    if before.stopped() | to_interrupt != 0 {
        wake_after_release(guard.lock(), before, to_interrupt);
    }
    guard.0
}

pub(super) fn wait_for_turn<K: Smp>(core: &'static Locked<K>, before: Seen) -> Guard<K> {
    let k = &core.0;
    (k.lock()).wait_for_turn(&Stopping(k), before, || serve_call(k));
    notice_claims(k);
    k.finish_shared_work();
    Guard(core)
}

/// Waits for a condition, as the holder of the lock. Whoever makes it true interrupts this core if it
/// finds it stopped.
pub(super) fn wait_until(k: &impl Smp, done: impl Fn() -> bool) {
    k.lock().wait_until(&Stopping(k), done);
    notice_claims(k);
}

fn notice_claims(k: &impl Smp) {
    if k.core().status.has_claimed() {
        k.claimed_while_waiting();
    }
}

struct Stopping<'k, K>(&'k K);

impl<K: Smp> Waiter for Stopping<'_, K> {
    fn index(&self) -> usize {
        self.0.index()
    }

    fn claim(&self) {
        self.0.core().status.claim(self.index());
    }

    fn stop(&self) {
        cpu::wait_for_controller();
    }
}

/// Interrupts the cores that have new work, and the next holder if it has stopped.
#[cold]
fn wake_after_release(lock: &Lock, before: Seen, cores: u8) {
    interrupt_cores(cores | lock.next_holder(before));
}

#[inline(always)]
pub(super) fn interrupt_cores(cores: u8) {
    set_bits(cores.into()).for_each(interrupts::interrupt_core);
}
