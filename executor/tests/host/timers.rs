//! Sleeps and time-outs.

use std::future::pending;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};

use proptest::prelude::*;
use rel4_executor::{Elapsed, yield_now};

use crate::support::{CLOCK, CLOCK_READS, Drops, Runtime, Sleep, Timeout, poll_once, spawn};

#[test]
fn the_clock_is_read_only_while_a_timer_is_set() {
    let runtime = Runtime::new();
    runtime.block_on(yield_now());
    assert_eq!(CLOCK_READS.get(), 0);
    runtime.block_on(Sleep::until(5));
    let reads = CLOCK_READS.get();
    runtime.block_on(yield_now());
    assert_eq!((CLOCK_READS.get(), reads), (1, 1));
}

#[test]
fn a_loop_of_expired_sleeps_runs_once_a_turn() {
    let runtime = Runtime::new();
    spawn(async {
        loop {
            Sleep::until(0).await;
        }
    });
    for turn in 1..5 {
        runtime.run_turn();
        assert_eq!(runtime.polls(), turn);
    }
}

#[test]
fn a_sleep_wakes_the_task_that_polled_it_last() {
    let runtime = Runtime::new();
    let mut sleep = Sleep::until(u64::MAX);
    assert!(poll_once(&mut sleep).is_pending());
    let task = spawn(sleep);
    runtime.advance_to(u64::MAX - 1);
    assert!(!task.is_finished());
    runtime.advance_to(u64::MAX);
    assert!(task.is_finished());
}

#[test]
fn a_time_out_gives_whichever_comes_first_and_cancels_the_other() {
    for (work, expected, end) in [(9, Ok(()), 9), (10, Ok(()), 10), (11, Err(Elapsed), 10)] {
        let runtime = Runtime::new();
        assert_eq!(
            runtime.block_on(Timeout::until(10, Sleep::until(work))),
            expected
        );
        assert_eq!((CLOCK.get(), runtime.next_deadline()), (end, None));
    }
}

#[test]
fn a_time_out_ends_a_future_that_is_always_ready_to_run() {
    let runtime = Runtime::new();
    let busy = async {
        loop {
            yield_now().await;
        }
    };
    assert_eq!(
        runtime.block_on(Timeout::until(0, busy)),
        Err::<(), _>(Elapsed)
    );
}

#[test]
fn shutdown_cancels_timers() {
    let runtime = Runtime::new();
    let drops = Drops::default();
    let guard = drops.guard();
    spawn(Timeout::until(10, async move {
        let _guard = guard;
        pending::<()>().await;
    }));
    runtime.run_until_idle();
    assert_eq!(runtime.next_deadline(), Some(10));
    runtime.shutdown();
    assert_eq!((runtime.next_deadline(), drops.count()), (None, 1));
}

#[test]
#[should_panic(expected = "this thread has none")]
fn a_sleep_needs_an_executor() {
    let thread = std::thread::spawn(|| poll_once(&mut Sleep::until(1)));
    std::panic::resume_unwind(thread.join().unwrap_err());
}

#[derive(Clone, Debug)]
enum Step {
    Set { delay: u64 },
    Cancel(prop::sample::Index),
    Advance(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => (0..60u64).prop_map(|delay| Step::Set { delay }),
        2 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        1 => (0..8u64).prop_map(Step::Advance),
    ]
}

struct Report(usize, mpsc::Sender<usize>);

impl Wake for Report {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).unwrap();
    }
}

proptest! {
    #[test]
    fn timers_behave_like_a_sorted_list(steps in prop::collection::vec(step(), 0..300)) {
        let runtime = Runtime::new();
        let (report, fired) = mpsc::channel();
        let mut sleeps = Vec::new();
        let mut model = Vec::new();
        for (id, step) in steps.into_iter().enumerate() {
            match step {
                Step::Set { delay } => {
                    let mut sleep = Sleep::until(CLOCK.get() + delay);
                    let waker = Waker::from(Arc::new(Report(id, report.clone())));
                    let poll = Pin::new(&mut sleep).poll(&mut Context::from_waker(&waker));
                    prop_assert_eq!(poll, Poll::Pending);
                    model.push((sleep.deadline(), id));
                    model.sort();
                    sleeps.push((id, sleep));
                }
                Step::Cancel(_) if sleeps.is_empty() => {}
                Step::Cancel(which) => {
                    let (id, mut sleep) = sleeps.swap_remove(which.index(sleeps.len()));
                    let waiting = model.extract_if(.., |timer| timer.1 == id).count() == 1;
                    prop_assert_eq!(poll_once(&mut sleep).is_pending(), waiting);
                }
                Step::Advance(nanos) => {
                    runtime.advance_to(CLOCK.get() + nanos);
                    let due = model.extract_if(.., |timer| timer.0 <= CLOCK.get());
                    let due: Vec<_> = due.map(|timer| timer.1).collect();
                    prop_assert_eq!(Vec::from_iter(fired.try_iter()), due);
                }
            }
            prop_assert_eq!(runtime.next_deadline(), model.first().map(|timer| timer.0));
        }
    }
}
