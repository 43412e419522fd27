//! Models of wakes from other threads, against a poll, sleep, the end of the task and shutdown.
//!
//! `RUSTFLAGS="--cfg rel4_loom" cargo test --release -p rel4-executor --test loom`

#![cfg(rel4_loom)]
#![allow(unsafe_code)]

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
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

fn model(preemptions: Option<usize>, model: impl Fn() + Send + Sync + 'static) {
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

fn run_to_end<T>(executor: &Executor<Remote>, task: &JoinHandle<T>) {
    loop {
        executor.run_turn();
        if task.is_finished() {
            return;
        }
        if executor.prepare_sleep() {
            thread::park();
            executor.end_sleep();
        }
    }
}

/// The task wants two steps of another thread, which it starts in the middle of its first poll. Only
/// the wakes order those steps, so a wake that is merged with an earlier one must still publish its own.
fn wakes_against_polls() -> u64 {
    let (executor, _) = executor();
    let (steps, mut is_started) = (Arc::new(loom::sync::atomic::AtomicUsize::new(0)), false);
    let task = poll_fn(move |context| {
        if !std::mem::replace(&mut is_started, true) {
            let (steps, waker) = (steps.clone(), context.waker().clone());
            thread::spawn(move || {
                steps.store(1, Relaxed);
                waker.wake_by_ref();
                steps.store(2, Relaxed);
                waker.wake();
            });
        }
        match steps.load(Relaxed) {
            2 => Poll::Ready(()),
            _ => Poll::Pending,
        }
    });
    run_to_end(&executor, &executor.spawn(Priority::DEFAULT, task));
    executor.polls()
}

/// The task ends in the poll that gives its waker away. Whichever of the waker, the handle and the
/// executor goes last frees it.
fn wake_against_completion(use_waker: fn(Waker), takes_output: bool) {
    let (executor, doorbells) = executor();
    let (thread, dropped_by) = (Rc::new(Cell::new(None)), Rc::new(Cell::new(None)));
    let (slot, mut output) = (thread.clone(), Some(Witness(dropped_by.clone())));
    let task = poll_fn(move |context| {
        let waker = context.waker().clone();
        slot.set(Some(thread::spawn(move || use_waker(waker))));
        Poll::Ready(output.take().expect("it was polled after its end"))
    });
    let task = Some(executor.spawn(Priority::DEFAULT, task)).filter(|_| takes_output);
    executor.run_turn();
    if let Some(task) = task {
        let outcome = pin!(task).poll(&mut Context::from_waker(Waker::noop()));
        assert!(matches!(outcome, Poll::Ready(Ok(_))));
    }
    executor.run_turn();
    assert_eq!(executor.polls(), 1);
    assert_eq!(dropped_by.get(), Some(thread::current().id()));
    drop(executor);
    thread.take().unwrap().join().unwrap();
    assert_eq!(Arc::strong_count(&doorbells), 1, "the task leaked");
}

#[test]
fn a_wake_in_the_middle_of_a_poll_leads_to_another() {
    static POLLS: AtomicUsize = AtomicUsize::new(0);
    model(None, || {
        _ = POLLS.fetch_or(1 << wakes_against_polls(), SeqCst)
    });
    assert_eq!(POLLS.load(SeqCst), 0b1110, "it takes 1, 2 or 3 polls");
}

#[test]
fn a_wake_beside_completion_polls_nothing_and_leaks_nothing() {
    model(None, || wake_against_completion(Waker::wake, true));
    model(None, || wake_against_completion(Waker::wake, false));
}

#[test]
fn the_last_reference_frees_the_task_on_either_thread() {
    let clone_and_drop = |waker: Waker| drop((waker.clone(), waker));
    model(None, move || wake_against_completion(clone_and_drop, true));
    model(None, move || wake_against_completion(clone_and_drop, false));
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
