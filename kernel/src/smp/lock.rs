//! The kernel lock.
//!
//! It is a ticket lock, so it is fair. A waiter spins briefly and then stops until it is interrupted:
//! under an emulator, the core that it waits for may need this very host CPU to make progress.
#![allow(unsafe_code)]

use super::remote::serve_call;
use super::{Smp, Status};
use crate::arch::{cpu, interrupts};
use crate::bits::set_bits;
use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

/// How often a waiter looks before it stops: about as long as it takes to wake a stopped core.
const SPINS: usize = 1000;

const SERVING_SHIFT: u32 = 32;
const WANTING_SHIFT: u32 = 8;

/// One word, so that taking the lock and releasing it are one atomic operation each. From the top:
/// the ticket being served, how many cores hold or want the lock, a bit for each stopped core.
#[repr(align(64))]
pub struct Lock(AtomicU64);

fn serving(lock: u64) -> u32 {
    (lock >> SERVING_SHIFT) as u32
}

fn wanting(lock: u64) -> u8 {
    (lock >> WANTING_SHIFT) as u8
}

fn stopped(lock: u64) -> u8 {
    lock as u8
}

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Whether a core besides the holder wants it.
    pub fn is_contended(&self) -> bool {
        wanting(self.0.load(Relaxed)) > 1
    }

    pub(super) fn has_stopped(&self, core: usize) -> bool {
        stopped(self.0.load(Relaxed)) >> core & 1 != 0
    }
}

/// State that only the holder of the kernel lock can reach.
#[repr(transparent)]
pub struct Locked<T>(T);

// SAFETY: the content is lent only by a `Guard`, or for as long as a borrow of one, so only the core
// that holds the lock has it. A waiter uses its atomics, and the rest only in a remote call, during
// which the holder stands still.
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
        self.0.core().status.in_user_mode.swap(0, Release);
        acquire(&self.0);
        Guard(self)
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
        release(&*self);
        self.0
    }

    /// Runs `work` without the lock. It must be `Send`, so it cannot hold on to any object.
    pub fn unlocked(&mut self, work: impl FnOnce(&Status) + Send) {
        release(&**self);
        work(&self.core().status);
        acquire(&**self);
    }
}

#[inline(always)]
fn acquire(k: &impl Smp) {
    let before = k.lock().0.fetch_add(1 << WANTING_SHIFT, Acquire);
    if wanting(before) != 0 {
        wait_for_turn(k, before);
    }
}

#[inline(always)]
fn release(k: &impl Smp) {
    let to_interrupt = k.core().to_interrupt.take();
    let step = (1 << SERVING_SHIFT) - (1 << WANTING_SHIFT);
    let before = k.lock().0.fetch_add(step, Release);
    if stopped(before) | to_interrupt != 0 {
        wake_after_release(k, before, to_interrupt);
    }
}

#[cold]
fn wait_for_turn(k: &impl Smp, before: u64) {
    let ticket = serving(before).wrapping_add(wanting(before).into());
    k.core().status.ticket.store(ticket, Relaxed);
    wait_until(k, || {
        serve_call(k);
        serving(k.lock().0.load(Acquire)) == ticket
    });
}

/// Waits for a condition. Whoever makes it true interrupts this core if it finds it stopped. At the
/// end this core holds the lock.
pub(super) fn wait_until(k: &impl Smp, done: impl Fn() -> bool) {
    for _ in 0..SPINS {
        if done() {
            return;
        }
        core::hint::spin_loop();
    }
    let (status, bit) = (&k.core().status, 1 << k.index());
    // The other core makes the condition true and then reads this bit; this one does the reverse.
    k.lock().0.fetch_or(bit, SeqCst);
    loop {
        status.claim(k.index());
        if done() {
            break;
        }
        cpu::wait_for_controller();
    }
    k.lock().0.fetch_and(!bit, Relaxed);
    if status.has_claimed() {
        k.claimed_while_waiting();
    }
}

/// Interrupts the cores that have new work, and the next holder if it has stopped. The lock is free
/// by now, so this reads only atomics.
#[cold]
fn wake_after_release(k: &impl Smp, before: u64, mut cores: u8) {
    // Pairs with the setting of a stopped bit, which comes after the store of the ticket.
    fence(Acquire);
    let turn = serving(before).wrapping_add(1);
    for core in set_bits(stopped(before).into()) {
        if k.core_at(core).status.ticket.load(Relaxed) == turn {
            cores |= 1 << core;
        }
    }
    set_bits(cores.into()).for_each(interrupts::interrupt_core);
}
