use rel4::sync::Mutex;
use std::thread;

use crate::support::{ROUNDS, THREADS, Waiter, block_on, give_up, on_threads};

#[test]
fn threads_take_turns_while_others_give_up() {
    let mutex = Mutex::new(0);
    on_threads(|_| {
        for _ in 0..ROUNDS {
            drop(give_up(mutex.lock()));
            let mut count = block_on(mutex.lock());
            let before = *count;
            thread::yield_now();
            *count = before + 1;
        }
    });
    assert_eq!(*mutex.try_lock().unwrap(), THREADS * ROUNDS);
}

#[test]
fn waiters_get_the_lock_in_order_and_nobody_overtakes() {
    let mutex = Mutex::new(());
    let guard = mutex.try_lock().unwrap();
    let [first, second] = [(); 2].map(|()| Waiter::new(mutex.lock()));
    drop(guard);
    assert!(mutex.try_lock().is_none());
    let guard = first.finish();
    assert!(!second.is_woken());
    drop(guard);
    drop(second.finish());
    assert!(mutex.try_lock().is_some());
}

#[test]
fn a_waiter_dropped_before_or_after_its_turn_passes_the_lock_on() {
    let mutex = Mutex::new(());
    let guard = mutex.try_lock().unwrap();
    let [late, early, last] = [(); 3].map(|()| Waiter::new(mutex.lock()));
    drop(early);
    drop(guard);
    assert!(late.is_woken() && !last.is_woken());
    drop(late);
    drop(last.finish());
    assert!(mutex.try_lock().is_some());
}
