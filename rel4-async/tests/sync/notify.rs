use rel4::sync::Notify;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::support::{ROUNDS, THREADS, Waiter, block_on, give_up, on_threads};

#[test]
fn two_threads_notify_each_other_and_give_up_half_the_waits() {
    let wait = |notify: &Notify| {
        if give_up(notify.notified()).is_pending() {
            block_on(notify.notified());
        }
    };
    let (ping, pong) = (Notify::new(), Notify::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUNDS {
                wait(&ping);
                pong.notify_one();
            }
        });
        for _ in 0..ROUNDS {
            ping.notify_one();
            wait(&pong);
        }
    });
}

#[test]
fn threads_that_wait_for_a_condition_miss_no_broadcast() {
    let (changed, turn) = (Notify::new(), AtomicUsize::new(0));
    on_threads(|number| {
        for round in 0..ROUNDS {
            loop {
                let notified = changed.notified();
                if turn.load(Relaxed) == round * THREADS + number {
                    break;
                }
                block_on(notified);
            }
            turn.fetch_add(1, Relaxed);
            changed.notify_waiters();
        }
    });
}

#[test]
fn notifications_without_a_waiter_do_not_add_up() {
    let notify = Notify::new();
    notify.notify_one();
    notify.notify_one();
    assert!(give_up(notify.notified()).is_ready());
    assert!(give_up(notify.notified()).is_pending());
}

#[test]
fn a_dropped_waiter_passes_on_a_notification_but_not_a_broadcast() {
    let notify = Notify::new();
    let [dropped, next] = [(); 2].map(|()| Waiter::new(notify.notified()));
    notify.notify_one();
    assert!(dropped.is_woken() && !next.is_woken());
    drop(dropped);
    next.finish();

    let (dropped, unpolled) = (Waiter::new(notify.notified()), notify.notified());
    notify.notify_waiters();
    drop(dropped);
    assert!(give_up(unpolled).is_ready());
    assert!(give_up(notify.notified()).is_pending());
}
