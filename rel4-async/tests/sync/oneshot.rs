use rel4::sync::oneshot::{Closed, channel};
use std::sync::Arc;
use std::thread;

use crate::support::{ROUNDS, Waiter, block_on, give_up};

#[test]
fn each_value_is_received_or_dropped_once_whichever_end_goes_first() {
    let value = Arc::new(());
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| channel()).unzip();
    thread::scope(|scope| {
        scope.spawn(|| {
            for sender in senders {
                drop(sender.send(value.clone()));
                thread::yield_now();
            }
        });
        for (round, receiver) in receivers.into_iter().enumerate() {
            match round % 2 {
                0 => assert!(block_on(receiver).is_ok()),
                _ => drop(give_up(receiver)),
            }
        }
    });
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn a_sender_dropped_on_another_thread_ends_the_wait() {
    let (sender, receiver) = channel::<()>();
    let waiter = Waiter::new(receiver);
    thread::spawn(|| drop(sender)).join().unwrap();
    assert_eq!(waiter.finish(), Err(Closed));
}

#[test]
fn a_receiver_dropped_while_it_waits_gives_the_sender_its_value_back() {
    let (sender, receiver) = channel();
    let waiter = Waiter::new(receiver);
    assert!(!sender.is_closed());
    drop(waiter);
    assert!(sender.is_closed());
    assert_eq!(sender.send(7), Err(7));
}
