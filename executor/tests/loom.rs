//! Models of wakes from other threads, against sleep, an abort and shutdown.
//!
//! `RUSTFLAGS="--cfg rel4_loom" cargo test --release -p rel4-executor --test loom`

#![cfg(rel4_loom)]
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use loom::thread::{self, ThreadId};
use rel4_executor::{Aborted, Executor, JoinHandle, Platform, Priority};

/// No thread has an executor, so every wake goes through the inbox.
struct Remote;

// SAFETY: `current` returns no executor.
unsafe impl Platform for Remote {
    fn current() -> Option<&'static Executor<Self>> {
        None
    }

    fn now() -> u64 {
        unreachable!("the models set no timers")
    }
}

/// An executor that unparks its thread, and the number of times it did. The counter is hidden from
/// loom, so it orders nothing.
fn executor() -> (Executor<Remote>, Arc<AtomicUsize>) {
    let doorbells = Arc::new(AtomicUsize::new(0));
    let (counter, home) = (doorbells.clone(), thread::current());
    let executor = Executor::new(move || {
        counter.fetch_add(1, SeqCst);
        home.unpark();
    });
    (executor, doorbells)
}

/// Records which thread dropped it.
struct Witness(Rc<Cell<Option<ThreadId>>>);

impl Drop for Witness {
    fn drop(&mut self) {
        assert_eq!(self.0.replace(Some(thread::current().id())), None);
    }
}

/// A task that finishes when it is woken, and the thread that wakes it.
struct Woken {
    task: JoinHandle<()>,
    dropped_by: Rc<Cell<Option<ThreadId>>>,
    thread: thread::JoinHandle<()>,
}

fn wake_from_threads<const N: usize>(executor: &Executor<Remote>) -> [Woken; N] {
    let tasks = [(); N].map(|()| {
        let (waker, dropped_by) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(None)));
        let witness = Witness(dropped_by.clone());
        let mut slot = Some(waker.clone());
        let task = executor.spawn(Priority::DEFAULT, async move {
            let _witness = witness;
            poll_fn(|context| match slot.take() {
                Some(slot) => {
                    slot.set(Some(context.waker().clone()));
                    Poll::Pending
                }
                None => Poll::Ready(()),
            })
            .await;
        });
        executor.run_turn();
        (task, dropped_by, waker.take().unwrap())
    });
    tasks.map(|(task, dropped_by, waker): (_, _, Waker)| Woken {
        task,
        dropped_by,
        thread: thread::spawn(|| waker.wake()),
    })
}

fn model(preemptions: Option<usize>, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions;
    builder.check(model);
}

/// A lost wake-up leaves the executor parked, which loom reports as a deadlock.
fn wakes_against_sleep<const N: usize>() {
    let (executor, doorbells) = executor();
    let woken = wake_from_threads::<N>(&executor);
    let mut attempts = 0;
    loop {
        executor.run_turn();
        if woken.iter().all(|woken| woken.task.is_finished()) {
            break;
        }
        attempts += 1;
        if executor.prepare_sleep() {
            thread::park();
            executor.end_sleep();
        }
    }
    // A late doorbell would disturb a `join`, which loom builds on parking too.
    drop(woken.map(|woken| woken.thread));
    assert_eq!(executor.polls(), 2 * N as u64);
    assert!(doorbells.load(SeqCst) <= attempts);
}

fn wakes_against_shutdown<const N: usize>() {
    let (executor, doorbells) = executor();
    let mut woken = wake_from_threads::<N>(&executor);
    drop(executor);
    for woken in &mut woken {
        assert_eq!(woken.dropped_by.get(), Some(thread::current().id()));
        let outcome = pin!(&mut woken.task).poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(outcome, Poll::Ready(Err(Aborted)));
    }
    for woken in woken {
        drop(woken.task);
        woken.thread.join().unwrap();
    }
    assert_eq!(Arc::strong_count(&doorbells), 1, "a task leaked");
}

/// Whether the task got its result before the abort. Either way it ends once, and at home.
fn wake_against_abort(waker_starts: bool) -> bool {
    let (executor, _) = executor();
    let [mut woken] = wake_from_threads(&executor);
    // By itself loom would not move the wake ahead of the turn's first look.
    if waker_starts {
        thread::yield_now();
    }
    executor.run_turn();
    let had_finished = woken.task.is_finished();
    woken.task.abort();
    while !woken.task.is_finished() {
        if executor.prepare_sleep() {
            thread::park();
            executor.end_sleep();
        }
        executor.run_turn();
    }
    assert_eq!(woken.dropped_by.get(), Some(thread::current().id()));
    let outcome = pin!(&mut woken.task).poll(&mut Context::from_waker(Waker::noop()));
    let expected = had_finished.then_some(()).ok_or(Aborted);
    assert_eq!((outcome, executor.polls()), (Poll::Ready(expected), 2));
    had_finished
}

#[test]
fn an_abort_beside_a_wake_ends_the_task_once() {
    static ORDERS: AtomicUsize = AtomicUsize::new(0);
    fn record(had_finished: bool) {
        ORDERS.fetch_or(1 << usize::from(had_finished), SeqCst);
    }
    model(None, || record(wake_against_abort(false)));
    model(None, || record(wake_against_abort(true)));
    assert_eq!(ORDERS.load(SeqCst), 0b11, "one order never happened");
}

#[test]
fn a_wake_is_not_lost_to_sleep() {
    model(None, wakes_against_sleep::<1>);
}

#[test]
fn two_wakes_are_not_lost_to_sleep_or_to_each_other() {
    model(Some(3), wakes_against_sleep::<2>);
}

#[test]
fn shutdown_beside_a_wake_drops_the_future_at_home() {
    model(None, wakes_against_shutdown::<1>);
}

#[test]
fn shutdown_beside_two_wakes_leaks_nothing() {
    model(Some(4), wakes_against_shutdown::<2>);
}
