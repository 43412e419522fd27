use rel4::sync::mpsc::{SendError, channel};
use std::sync::Arc;
use std::task::Poll;
use std::thread;

use crate::support::{ROUNDS, THREADS, Waiter, block_on, give_up, on_threads};

#[test]
fn each_senders_values_arrive_once_and_in_order_while_both_ends_give_up() {
    let (sender, mut receiver) = channel(2);
    let senders = thread::spawn(move || {
        on_threads(|number| {
            let sender = sender.clone();
            for round in 0..ROUNDS {
                if give_up(sender.send((number, round))).is_pending() {
                    block_on(sender.send((number, round))).unwrap();
                }
            }
        });
    });
    let mut receive = || match give_up(receiver.recv()) {
        Poll::Ready(value) => value,
        Poll::Pending => block_on(receiver.recv()),
    };
    let mut next = [0; THREADS];
    while let Some((number, round)) = receive() {
        assert_eq!(round, next[number]);
        next[number] += 1;
    }
    assert_eq!(next, [ROUNDS; THREADS]);
    senders.join().unwrap();
}

#[test]
fn a_send_dropped_as_it_gets_room_is_not_sent_and_passes_the_room_on() {
    let (sender, mut receiver) = channel(1);
    sender.try_send(1).unwrap();
    let [dropped, next] = [2, 3].map(|value| Waiter::new(sender.send(value)));
    assert_eq!(receiver.try_recv(), Some(1));
    assert!(dropped.is_woken());
    assert_eq!(sender.try_send(4), Err(SendError::Full(4)));
    drop(dropped);
    assert_eq!(next.finish(), Ok(()));
    assert_eq!([receiver.try_recv(), receiver.try_recv()], [Some(3), None]);
}

#[test]
fn dropping_the_receiver_drops_the_values_and_fails_waiting_sends() {
    let ((sender, receiver), value) = (channel(1), Arc::new(()));
    sender.try_send(value.clone()).unwrap();
    let waiter = Waiter::new(sender.send(value.clone()));
    thread::spawn(|| drop(receiver)).join().unwrap();
    assert!(matches!(waiter.finish(), Err(SendError::Closed(_))));
    assert!(sender.is_closed());
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn only_the_last_sender_to_go_ends_the_wait() {
    let (sender, mut receiver) = channel::<()>(1);
    let (clone, waiter) = (sender.clone(), Waiter::new(receiver.recv()));
    drop(sender);
    assert!(!waiter.is_woken());
    drop(clone);
    assert_eq!(waiter.finish(), None);
}
