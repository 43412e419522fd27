//! Joining, detaching, aborting and shutting down, with every drop counted.

use std::cell::RefCell;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::task::Poll::{Pending, Ready};

use rel4_executor::{Aborted, Executor, JoinHandle, Priority, yield_now};

use crate::support::{
    Drops, OnDrop, Runtime, executor, holding, live_tasks, parked, poll_once, spawn,
};

#[test]
fn a_task_joins_its_child() {
    let result = Runtime::new().block_on(async {
        let child = spawn(async {
            yield_now().await;
            Rc::new(7)
        });
        child.await
    });
    assert_eq!(result, Ok(Rc::new(7)));
}

#[test]
fn an_unclaimed_result_is_dropped_once() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    drop(spawn(std::future::ready(drops.guard())));
    let kept = spawn(std::future::ready(drops.guard()));
    assert_eq!(drops.count(), 0);
    runtime.run_until_idle();
    assert_eq!((drops.count(), live_tasks(&runtime)), (1, 0));
    drop(kept);
    assert_eq!(drops.count(), 2);
}

#[test]
fn a_task_that_nothing_can_wake_lives_until_shutdown() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    drop(holding(&runtime, drops.guard()));
    runtime.run_until_idle();
    assert_eq!((drops.count(), live_tasks(&runtime)), (0, 1));
    runtime.shutdown();
    assert_eq!((drops.count(), live_tasks(&runtime)), (1, 0));
}

#[test]
fn a_task_aborted_before_its_first_poll_never_starts() {
    let runtime = Runtime::new();
    let mut task = spawn(async { unreachable!() });
    task.abort();
    runtime.run_until_idle();
    assert_eq!(poll_once(&mut task), Ready(Err::<(), _>(Aborted)));
}

#[test]
fn an_aborted_task_is_dropped_at_its_turn_and_then_wakes_its_joiner() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    let (mut task, waker) = holding(&runtime, drops.guard());
    task.abort();
    task.abort();
    assert_eq!(
        (drops.count(), task.is_finished(), poll_once(&mut task)),
        (0, false, Pending)
    );
    let mut joiner = executor().spawn(
        Priority::HIGHEST,
        async move { (task.await, drops.count()) },
    );
    runtime.run_until_idle();
    assert_eq!(poll_once(&mut joiner), Ready(Ok((Err(Aborted), 1))));
    waker.wake();
    assert!(!runtime.has_work());
}

#[test]
fn a_finished_task_keeps_its_result_through_abort_and_shutdown() {
    let runtime = Runtime::new();
    let mut task = spawn(async { 7 });
    runtime.run_until_idle();
    task.abort();
    runtime.shutdown();
    assert_eq!(poll_once(&mut task), Ready(Ok(7)));
}

#[test]
fn a_task_that_aborts_itself_ends_at_its_next_suspension() {
    let runtime = Runtime::new();
    for (suspends, expected) in [(true, Err(Aborted)), (false, Ok(7))] {
        let handle = Rc::new(RefCell::new(None::<JoinHandle<i32>>));
        let own = handle.clone();
        handle.replace(Some(spawn(async move {
            own.borrow().as_ref().unwrap().abort();
            if suspends {
                pending::<()>().await;
            }
            7
        })));
        runtime.run_until_idle();
        assert_eq!(poll_once(&mut handle.take().unwrap()), Ready(expected));
    }
}

#[test]
fn shutdown_drops_waiting_woken_aborted_and_new_tasks() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    let (mut tasks, wakers): (Vec<_>, Vec<_>) =
        (0..3).map(|_| holding(&runtime, drops.guard())).unzip();
    wakers[1].wake_by_ref();
    tasks[2].abort();
    let guard = drops.guard();
    tasks.push(spawn(async move { drop(guard) }));
    let polls = runtime.polls();

    runtime.shutdown();
    assert_eq!(drops.count(), 4);
    for mut task in tasks {
        assert!(task.is_finished());
        task.abort();
        assert_eq!(poll_once(&mut task), Ready(Err(Aborted)));
    }
    wakers.into_iter().for_each(|waker| waker.wake());
    assert!(!runtime.has_work() && !runtime.run_turn());
    assert_eq!((drops.count(), runtime.polls()), (4, polls));
}

#[test]
fn destructors_may_wake_abort_and_spawn_during_shutdown() {
    let runtime = Runtime::new();
    let drops = Rc::new(Drops::default());
    let (first, _) = holding(&runtime, drops.guard());
    let (_, second) = holding(&runtime, drops.guard());
    let counter = drops.clone();
    let meddler = OnDrop(move || {
        first.abort();
        second.wake_by_ref();
        let mut late = spawn(std::future::ready(counter.guard()));
        assert!(matches!(poll_once(&mut late), Ready(Err(Aborted))));
    });
    holding(&runtime, meddler);
    runtime.shutdown();
    assert_eq!((drops.count(), live_tasks(&runtime)), (3, 0));
}

#[test]
fn handles_and_wakers_outlive_a_dropped_executor() {
    let drops = Drops::default();
    let wake_guard = drops.guard();
    let executor = Executor::new(move || _ = std::hint::black_box(&wake_guard));
    let (mut task, waker) = holding(&executor, drops.guard());
    drop(executor);
    assert_eq!(drops.count(), 1);
    waker.wake_by_ref();
    assert_eq!(poll_once(&mut task), Ready(Err(Aborted)));
    drop((task, waker));
    assert_eq!(
        drops.count(),
        2,
        "the last task frees what the executor left"
    );
}

#[test]
fn a_wake_goes_to_the_task_s_own_executor() {
    let current = Runtime::new();
    let other = Executor::new(|| {});
    let (_, waker) = holding(&other, ());
    waker.wake();
    assert!(other.has_work() && !current.has_work());
}

#[test]
fn a_panic_that_unwinds_ends_only_its_task() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    let guard = drops.guard();
    let (mut faulty, waker) = parked(&runtime, Priority::HIGHEST, move || {
        std::hint::black_box(&guard);
        panic!("on purpose");
    });
    waker.wake();
    let mut bystander = spawn(async { 7 });
    assert!(catch_unwind(AssertUnwindSafe(|| runtime.run_turn())).is_err());
    runtime.run_until_idle();
    assert_eq!(poll_once(&mut faulty), Ready(Err(Aborted)));
    assert_eq!(
        (poll_once(&mut bystander), drops.count()),
        (Ready(Ok(7)), 1)
    );
}
