use rel4::sync::Semaphore;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::support::{ROUNDS, THREADS, Waiter, block_on, give_up, on_threads};

#[test]
fn no_permit_is_made_or_lost_while_threads_give_up() {
    const PERMITS: usize = THREADS - 1;
    let (semaphore, inside) = (Semaphore::new(PERMITS), AtomicUsize::new(0));
    on_threads(|_| {
        for _ in 0..ROUNDS {
            drop(give_up(semaphore.acquire()));
            let _permit = block_on(semaphore.acquire());
            assert!(inside.fetch_add(1, Relaxed) < PERMITS);
            thread::yield_now();
            inside.fetch_sub(1, Relaxed);
        }
    });
    assert_eq!(semaphore.available_permits(), PERMITS);
}

#[test]
fn new_permits_go_to_waiters_first() {
    let semaphore = Semaphore::new(0);
    let [first, second] = [(); 2].map(|()| Waiter::new(semaphore.acquire()));
    semaphore.add_permits(1);
    assert!(semaphore.try_acquire().is_none() && !second.is_woken());
    first.finish().forget();
    semaphore.add_permits(3);
    assert_eq!(semaphore.available_permits(), 2);
    drop(second.finish());
    assert_eq!(semaphore.available_permits(), 3);
}

#[test]
fn a_waiter_dropped_before_or_after_its_turn_passes_the_permit_on() {
    let semaphore = Semaphore::new(0);
    let [late, early, last] = [(); 3].map(|()| Waiter::new(semaphore.acquire()));
    drop(early);
    semaphore.add_permits(1);
    assert!(late.is_woken() && !last.is_woken());
    drop(late);
    drop(last.finish());
    assert_eq!(semaphore.available_permits(), 1);
}
