//! Wakers in the hands of other threads.

use std::cell::Cell;
use std::sync::Barrier;
use std::task::Waker;
use std::thread;

use futures::future::join_all;
use rel4_executor::Priority;

use crate::support::{Drops, Log, Runtime, holding, live_tasks, parked, spawn};

fn wake_elsewhere(wakers: &[Waker]) {
    thread::scope(|scope| _ = scope.spawn(|| wakers.iter().for_each(Waker::wake_by_ref)));
}

#[test]
fn remote_wakes_keep_their_order_and_ring_once_per_nap() {
    let runtime = Runtime::new();
    let log = Log::default();
    let wakers = [0, 1, 2].map(|task| {
        let log = log.clone();
        parked(&runtime, Priority::DEFAULT, move || log.push(task)).1
    });
    for asleep in [true, false, true] {
        assert!(runtime.prepare_sleep());
        if !asleep {
            runtime.end_sleep();
        }
        wake_elsewhere(&wakers);
        assert_eq!(runtime.doorbell.try_iter().count(), usize::from(asleep));
        assert!(runtime.has_work() && !runtime.prepare_sleep());
        runtime.run_until_idle();
        assert_eq!(log.take(), [0, 1, 2]);
    }
}

#[test]
fn turns_and_sleeps_alternate_until_another_thread_wakes_a_task() {
    let (runtime, log) = (Runtime::new(), Log::default());
    let for_task = log.clone();
    let (_task, waker) = parked(&runtime, Priority::DEFAULT, move || for_task.push("poll"));
    let sleeps = Cell::new(0);
    let sleep = || {
        log.push("sleep");
        match sleeps.replace(sleeps.get() + 1) {
            0 | 1 => waker.wake_by_ref(),
            _ => wake_elsewhere(std::slice::from_ref(&waker)),
        }
    };
    assert!(!runtime.run_turns(|| true, sleep));
    assert_eq!(log.take(), ["sleep", "poll", "sleep", "poll", "sleep"]);
    assert_eq!(runtime.doorbell.try_iter().count(), 1);
    assert!(!runtime.run_turns(|| false, sleep));
    assert_eq!(log.take(), ["poll"]);
    wake_elsewhere(&[waker]);
    assert_eq!(runtime.doorbell.try_iter().count(), 0, "it is awake");
}

#[test]
fn a_refused_sleep_asks_for_no_doorbell() {
    let runtime = Runtime::new();
    let wakers = [(), ()].map(|()| holding(&runtime, ()).1);
    wake_elsewhere(&wakers[..1]);
    assert!(!runtime.prepare_sleep());
    wake_elsewhere(&wakers[1..]);
    assert_eq!(runtime.doorbell.try_iter().count(), 0);
}

#[test]
fn dropping_the_last_waker_elsewhere_leaves_the_future_at_home() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    let (task, waker) = holding(&runtime, drops.guard());
    drop(task);
    thread::spawn(move || drop(waker)).join().unwrap();
    assert_eq!(drops.count(), 0);
    runtime.shutdown();
    assert_eq!(drops.count(), 1);
}

#[test]
fn shutdown_amid_remote_wakes_drops_every_future_at_home() {
    for _ in 0..200 {
        let runtime = Runtime::new();
        let drops = Drops::default();
        let wakers: Vec<_> = (0..200)
            .map(|_| holding(&runtime, drops.guard()).1)
            .collect();
        let start = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                start.wait();
                wakers.into_iter().for_each(Waker::wake);
            });
            start.wait();
            runtime.shutdown();
            assert_eq!(drops.count(), 200);
        });
        assert_eq!((drops.count(), live_tasks(&runtime)), (200, 0));
    }
}

#[test]
fn executors_that_sleep_between_messages_lose_none() {
    const ROUNDS: u32 = 3000;
    let runtime = Runtime::new();
    let (peers, clients): (Vec<_>, Vec<_>) = (0..3)
        .map(|_| {
            let (ask, questions) = async_channel::bounded(1);
            let (answer, answers) = async_channel::bounded(1);
            let increment = async move {
                while let Ok(number) = questions.recv().await {
                    answer.send(number + 1).await.unwrap();
                }
            };
            let client = spawn(async move {
                let mut number = 0u32;
                for _ in 0..ROUNDS {
                    ask.send(number).await.unwrap();
                    number = answers.recv().await.unwrap();
                }
                number
            });
            (thread::spawn(|| Runtime::new().block_on(increment)), client)
        })
        .unzip();
    assert_eq!(runtime.block_on(join_all(clients)), [Ok(ROUNDS); 3]);
    peers.into_iter().for_each(|peer| peer.join().unwrap());
}
