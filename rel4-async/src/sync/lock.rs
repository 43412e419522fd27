//! The lock between threads, for short sections. Its waiters block, and its holder inherits
//! [their priority](super::priority).
#![allow(unsafe_code)]

use super::priority::{self, Guard};
use crate::base::context;
use crate::base::thread::{self, Thread};
use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// Most holders are done in less time than a kernel entry takes.
const SPINS: usize = 200;
/// In the holder's address: threads wait, and the holder has been raised.
const CONTENDED: usize = 1;

/// A lock without data.
pub struct RawLock {
    holder: AtomicPtr<Thread>,
    /// The waiters, linked through their records. They change only inside the [`Guard`].
    first: AtomicPtr<Thread>,
    last: AtomicPtr<Thread>,
}

fn this_thread() -> *mut Thread {
    ptr::from_ref(thread::current()).cast_mut()
}

fn without_flag(holder: *mut Thread) -> *mut Thread {
    holder.map_addr(|address| address & !CONTENDED)
}

impl RawLock {
    pub const fn new() -> Self {
        Self {
            holder: AtomicPtr::new(ptr::null_mut()),
            first: AtomicPtr::new(ptr::null_mut()),
            last: AtomicPtr::new(ptr::null_mut()),
        }
    }

    #[inline]
    pub fn lock(&self) {
        context().locks.update(|locks| locks + 1);
        if !self.try_lock() {
            self.contend();
        }
    }

    /// # Safety
    /// The calling thread holds the lock.
    #[inline]
    pub unsafe fn unlock(&self) {
        // Acquire on failure pairs with `contend`, which has taken the guard before it set the flag.
        let unlocked =
            (self.holder).compare_exchange(this_thread(), ptr::null_mut(), Release, Acquire);
        if unlocked.is_err() {
            self.hand_over();
        }
        context().locks.update(|locks| locks - 1);
        if context().locks.get() == 0 {
            priority::restore();
        }
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        without_flag(self.holder.load(Relaxed)) == this_thread()
    }

    #[inline]
    fn try_lock(&self) -> bool {
        // Release, since a waiter reads this thread's record.
        (self.holder)
            .compare_exchange(ptr::null_mut(), this_thread(), AcqRel, Relaxed)
            .is_ok()
    }

    #[cold]
    fn contend(&self) {
        assert!(!self.is_held_by_this_thread(), "a lock was taken twice");
        if (0..SPINS).any(|_| self.holder.load(Relaxed).is_null() && self.try_lock()) {
            return;
        }
        let guard = Guard::raise_and_take();
        let claim = |holder: *mut Thread| match holder.is_null() {
            true => Some(this_thread()),
            false => Some(holder.map_addr(|address| address | CONTENDED)),
        };
        let (Ok(holder) | Err(holder)) = self.holder.fetch_update(AcqRel, Acquire, claim);
        if holder.is_null() {
            return;
        }
        if holder == without_flag(holder) {
            // SAFETY: with the flag set the holder cannot unlock, and so not end, without the guard.
            priority::raise(unsafe { &*holder });
        }
        let this = thread::current();
        this.inheritance.next_waiter.store(ptr::null_mut(), Relaxed);
        // SAFETY: a thread in the queue is parked, and its record alive, until `hand_over` takes it out.
        let last = unsafe { self.last.swap(this_thread(), Relaxed).as_ref() };
        (last.map_or(&self.first, |last| &last.inheritance.next_waiter))
            .store(this_thread(), Relaxed);
        drop(guard);
        this.parker.park();
        // Pairs with the store in `hand_over`.
        self.holder.load(Acquire);
    }

    /// Makes the first waiter the holder. It is at the ceiling already.
    #[cold]
    fn hand_over(&self) {
        let guard = Guard::take();
        let first = self.first.load(Relaxed);
        // SAFETY: whoever set the flag joined the queue before it left the guard, and stays parked
        // until the last line.
        let waiter = unsafe { &*first };
        let next = waiter.inheritance.next_waiter.load(Relaxed);
        self.first.store(next, Relaxed);
        if next.is_null() {
            self.last.store(next, Relaxed);
        }
        let flag = if next.is_null() { 0 } else { CONTENDED };
        (self.holder).store(first.map_addr(|address| address | flag), Release);
        drop(guard);
        waiter.parker.unpark();
    }
}

pub struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: `with` gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self {
            raw: RawLock::new(),
            value: UnsafeCell::new(value),
        }
    }

    /// Runs `section` with the lock held.
    ///
    /// # Panics
    /// If `section` takes this lock again.
    #[inline]
    pub fn with<R>(&self, section: impl FnOnce(&mut T) -> R) -> R {
        self.raw.lock();
        // SAFETY: this thread holds the lock, and cannot take it again until the borrow ends.
        let result = section(unsafe { &mut *self.value.get() });
        // SAFETY: it was locked above.
        unsafe { self.raw.unlock() };
        result
    }
}
