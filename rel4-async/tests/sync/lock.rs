//! The lock between threads that lies beneath every primitive.
#![allow(unsafe_code)]

use rel4::sync::Semaphore;
use std::pin::pin;
use std::sync::Barrier;
use std::task::{Context, RawWaker, RawWakerVTable, Waker};
use std::time::Duration;
use std::{ptr, thread};

use crate::support::{ROUNDS, THREADS, on_threads};

#[test]
fn threads_that_meet_in_the_lock_lose_no_update() {
    let semaphore = Semaphore::new(0);
    on_threads(|_| (0..10 * ROUNDS).for_each(|_| semaphore.add_permits(1)));
    assert_eq!(semaphore.available_permits(), THREADS * 10 * ROUNDS);
}

/// A waiter's waker is cloned with the lock held. This one stays there until the other threads have
/// given up spinning, so that they queue and get the lock handed over.
#[test]
fn threads_that_block_behind_a_slow_holder_all_get_the_lock() {
    static IS_HELD: Barrier = Barrier::new(THREADS + 1);
    static SLOW: RawWakerVTable = RawWakerVTable::new(clone, drop, drop, drop);

    fn clone(data: *const ()) -> RawWaker {
        IS_HELD.wait();
        // Miri's clock is virtual, and runs fast.
        thread::sleep(Duration::from_millis(if cfg!(miri) { 5000 } else { 50 }));
        RawWaker::new(data, &SLOW)
    }

    let semaphore = Semaphore::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: the waker has no data, and its functions work on any thread.
            let waker = unsafe { Waker::new(ptr::null(), &SLOW) };
            let poll = pin!(semaphore.acquire()).poll(&mut Context::from_waker(&waker));
            assert!(poll.is_pending());
        });
        on_threads(|_| {
            IS_HELD.wait();
            semaphore.add_permits(1);
        });
    });
    assert_eq!(semaphore.available_permits(), THREADS);
}
