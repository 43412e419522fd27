//! Which task runs when, and what a report says about each.

use rel4_executor::Observer;
use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::panic::Location;
use std::rc::Rc;
use std::task::Poll;
use std::task::Waker;

use futures::stream::{FuturesUnordered, StreamExt};
use proptest::prelude::*;
use rel4_executor::{Priority, yield_now};

use crate::support::{CLOCK, Log, Runtime, Sleep, executor, parked, spawn};

#[test]
fn there_are_eight_priorities() {
    let all: Vec<_> = (0..=u8::MAX).filter_map(Priority::new).collect();
    assert_eq!(all.len(), 8);
    assert_eq!((all[0], all[7]), (Priority::LOWEST, Priority::HIGHEST));
    assert!(all[1..7].contains(&Priority::default()));
}

#[test]
fn yielding_peers_take_turns() {
    let runtime = Runtime::new();
    let log = Log::default();
    for name in ['a', 'b', 'c'] {
        let log = log.clone();
        spawn(async move {
            log.push(name);
            yield_now().await;
            log.push(name.to_ascii_uppercase());
        });
    }
    assert!(!runtime.run_turn());
    assert_eq!(String::from_iter(log.take()), "abcABC");
    assert_eq!(runtime.polls(), 6);
}

#[test]
fn a_yield_lets_in_a_task_that_was_spawned_after_an_earlier_wake_in_that_poll() {
    let (runtime, log) = (Runtime::new(), Log::default());
    let (own, others) = (log.clone(), log.clone());
    spawn(async move {
        // Unlike a `Waker`, this one queues the running task at once.
        poll_fn(|task| Poll::Ready(executor().running_waker(task.waker(), &"")))
            .await
            .unwrap()
            .wake();
        spawn(async move { others.push('b') });
        yield_now().await;
        own.push('a');
    });
    assert!(!runtime.run_turn());
    assert_eq!(String::from_iter(log.take()), "ba");
}

#[test]
fn a_task_that_wakes_itself_comes_after_one_that_it_spawns_later_in_that_poll() {
    let (runtime, log) = (Runtime::new(), Log::default());
    let (own, others) = (log.clone(), log.clone());
    spawn(async move {
        let spawner = async { drop(spawn(async move { others.push('b') })) };
        futures::future::join(yield_now(), spawner).await;
        own.push('a');
    });
    assert!(!runtime.run_turn());
    assert_eq!(String::from_iter(log.take()), "ba");
}

#[test]
fn an_observer_may_wake_the_task_that_it_is_told_of() {
    struct Waking(Rc<RefCell<Option<Waker>>>);

    impl Observer for Waking {
        fn poll_begins(&self, _: usize, _: &Location) {
            self.0.borrow().iter().for_each(Waker::wake_by_ref);
        }

        fn poll_ends(&self, _: Option<&str>) {
            self.0.borrow().iter().for_each(Waker::wake_by_ref);
        }

        fn turn_ends(&self) {}
    }

    let (runtime, saved) = (Runtime::new(), Rc::default());
    runtime.observe(Box::new(Waking(Rc::clone(&saved))));
    // Only the observer wakes it.
    let waits_once = poll_fn(
        move |task| match saved.replace(Some(task.waker().clone())) {
            None => Poll::Pending,
            Some(_) => Poll::Ready(()),
        },
    );
    let task = spawn(waits_once);
    assert!(!runtime.run_turn());
    assert!(task.is_finished());
    assert_eq!(runtime.polls(), 2);
}

#[test]
fn an_observer_is_told_of_each_poll_of_a_task_that_wakes_itself() {
    struct Logging(Log<char>);

    impl Observer for Logging {
        fn poll_begins(&self, _: usize, _: &Location) {
            self.0.push('(');
        }

        fn poll_ends(&self, _: Option<&str>) {
            self.0.push(')');
        }

        fn turn_ends(&self) {
            self.0.push('.');
        }
    }

    let (runtime, log) = (Runtime::new(), Log::default());
    runtime.observe(Box::new(Logging(log.clone())));
    spawn(suspend(2));
    assert!(!runtime.run_turn());
    assert_eq!(String::from_iter(log.take()), "()()().");
}

/// Suspends `times` times, through `wake_again`.
fn suspend(mut times: usize) -> impl Future<Output = ()> {
    poll_fn(move |task| {
        let Some(left) = times.checked_sub(1) else {
            return Poll::Ready(());
        };
        times = left;
        executor().wake_again(task.waker());
        Poll::Pending
    })
}

#[test]
fn a_task_that_is_polled_again_keeps_to_the_budget() {
    let runtime = Runtime::new();
    spawn(suspend(100));
    assert!(runtime.run_turn());
    assert_eq!(runtime.polls(), 64);
    assert!(!runtime.run_turn());
    assert_eq!(runtime.polls(), 101);
}

#[test]
fn a_task_is_not_polled_again_ahead_of_a_peer() {
    let runtime = Runtime::new();
    let log = Log::default();
    let (first, second) = (log.clone(), log.clone());
    spawn(async move {
        spawn(async move { second.push("peer") });
        suspend(1).await;
        first.push("again");
    });
    runtime.run_until_idle();
    assert_eq!(log.take(), ["peer", "again"]);
}

#[test]
fn waking_again_reaches_a_combinators_own_waker() {
    let futures = FuturesUnordered::from_iter([suspend(3), suspend(5)]);
    assert_eq!(Runtime::new().block_on(futures.count()), 2);
}

#[test]
fn a_higher_task_woken_during_a_turn_runs_next() {
    let runtime = Runtime::new();
    let log = Log::default();
    let record = |name| {
        let log = log.clone();
        move || log.push(name)
    };
    let (_, high) = parked(&runtime, Priority::HIGHEST, record("high"));
    let (first, second) = (record("first"), record("second"));
    spawn(async move {
        high.wake();
        first();
    });
    spawn(async move { second() });
    runtime.run_turn();
    assert_eq!(log.take(), ["first", "high", "second"]);
}

#[test]
fn an_always_ready_task_leaves_room_for_peers_timers_and_the_caller() {
    let runtime = Runtime::new();
    spawn(async {
        loop {
            yield_now().await;
        }
    });
    let sleeper = spawn(Sleep::until(10));
    assert!(runtime.run_turn());
    assert_eq!(runtime.polls(), 64);
    assert!(!sleeper.is_finished());
    CLOCK.set(10);
    assert!(runtime.run_turn());
    assert!(sleeper.is_finished());
}

#[test]
fn a_turn_that_just_uses_its_budget_reports_no_more_work() {
    let runtime = Runtime::new();
    for (tasks, more) in [(64, false), (65, true)] {
        (0..tasks).for_each(|_| drop(spawn(async {})));
        assert!(runtime.has_work() && !runtime.prepare_sleep());
        assert_eq!(runtime.run_turn(), more);
        assert_eq!(runtime.has_work(), more);
    }
}

#[test]
#[should_panic(expected = "from inside one of its tasks")]
fn a_task_cannot_run_its_executor() {
    Runtime::new().block_on(async { executor().run_turn() });
}

#[test]
#[should_panic(expected = "from inside one of its tasks")]
fn a_task_cannot_shut_its_executor_down() {
    Runtime::new().block_on(async { executor().shutdown() });
}

#[test]
fn a_report_says_where_tasks_came_from_and_what_they_wait_for() {
    let runtime = Runtime::new();
    let labelled = async {
        executor().note_wait(&"an answer");
        pending::<()>().await;
    };
    let relabelled = async {
        executor().note_wait(&"something that came");
        yield_now().await;
        pending::<()>().await;
    };
    let line = line!();
    runtime.spawn(Priority::HIGHEST, labelled);
    runtime.spawn(Priority::DEFAULT, async {});
    runtime.spawn(Priority::DEFAULT, relabelled);
    runtime.run_until_idle();
    runtime.spawn(Priority::LOWEST, pending::<()>());

    let report = || {
        let mut tasks = Vec::new();
        runtime.for_each_task(|task| {
            assert_eq!(task.location.file(), file!());
            tasks.push((
                task.location.line() - line,
                task.priority,
                task.ready,
                task.label,
            ));
        });
        tasks.sort();
        tasks
    };
    let mut expected = [
        (1, Priority::HIGHEST, false, Some("an answer")),
        (3, Priority::DEFAULT, false, None),
        (5, Priority::LOWEST, true, None),
    ];
    assert_eq!(report(), expected);
    runtime.run_until_idle();
    expected[2].2 = false;
    assert_eq!(report(), expected);
}

proptest! {
    #[test]
    fn woken_tasks_run_once_each_by_priority_then_by_first_wake(
        levels in prop::collection::vec(0..8u8, 20),
        rounds in prop::collection::vec(prop::collection::vec(0..20usize, 0..40), 1..5),
    ) {
        let runtime = Runtime::new();
        let log = Log::default();
        let wakers: Vec<_> = levels.iter().enumerate().map(|(task, &level)| {
            let log = log.clone();
            parked(&runtime, Priority::new(level).unwrap(), move || log.push(task)).1
        }).collect();
        for round in rounds {
            let mut expected = Vec::new();
            for task in round {
                wakers[task].wake_by_ref();
                if !expected.contains(&task) {
                    expected.push(task);
                }
            }
            expected.sort_by_key(|&task| std::cmp::Reverse(levels[task]));
            runtime.run_until_idle();
            prop_assert_eq!(log.take(), expected);
        }
    }
}
