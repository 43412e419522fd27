//! Budgets on one core. Under `icount` the clock counts instructions, so shares of it are exact.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::string::ToString;
use alloc::sync::Arc;
use core::hint::black_box;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use futures_util::FutureExt;
use futures_util::future::{Either, join, select};
use rel4::process::{Builder, Child, ExitStatus};
use rel4::sel4::AsyncNotification;
use rel4::task::yield_now;
use rel4::time::{Duration, Instant};
use rel4::{Error, Result, memory, thread};
use rel4_tests::trees::budgets::{PERIOD, PRIORITY, load, ms, start};
use rel4_tests::trees::{gives_all_back, parent, peer, succeeds};

const BUDGET: Duration = ms(2);
/// How many periods a measurement takes.
const PERIODS: u32 = 10;

/// With a heap that never has to grow, so that free memory changes only as the tests expect.
#[rel4::main(heap = 8 << 20)]
async fn main() {}

/// Computes until `deadline`, and returns how long this thread has had the core.
fn work_until(deadline: Instant) -> Duration {
    /// Two readings of the clock that lie further apart show that another thread has run.
    const STEP: Duration = Duration::from_micros(5);
    let (mut worked, mut last) = (Duration::ZERO, Instant::now());
    while last < deadline {
        // QEMU is slow to read the clock.
        (0..500).for_each(|round| _ = black_box(round));
        let now = Instant::now();
        if now - last < STEP {
            worked += now - last;
        }
        last = now;
    }
    worked
}

/// The share of the core that the threads above this one take. Meanwhile this one is their neighbour,
/// with a job of this length that is due at the end of each period.
#[track_caller]
fn percent_taken(job: Duration) -> f64 {
    let (start, mut worked) = (Instant::now(), Duration::ZERO);
    for period in 1..=PERIODS {
        let in_time = work_until(start + PERIOD * period);
        assert!(in_time >= job, "{in_time:?} in period {period}");
        worked += in_time;
    }
    let percent = 100.0 * (1.0 - worked.div_duration_f64(start.elapsed()));
    rel4::println!("{percent:.2}% taken");
    percent
}

#[track_caller]
fn assert_a_fifth_is_taken() {
    assert!((19.0..=21.0).contains(&percent_taken(PERIOD * 3 / 4)));
}

async fn gets_a_fifth(load: Builder) -> Result<()> {
    let _child = start(load.budget(BUDGET, PERIOD)).await?;
    assert_a_fifth_is_taken();
    Ok(())
}

#[rel4::test]
async fn a_child_that_spins() -> Result<()> {
    gets_a_fifth(load("spin", 0)).await
}

#[rel4::test]
async fn a_child_that_spins_in_four_threads() -> Result<()> {
    gets_a_fifth(load("threads", 0)).await
}

/// Each period the kernel stops and restarts them all.
#[rel4::test]
async fn a_child_with_hundreds_of_threads_that_wait_for_its_budget() -> Result<()> {
    gets_a_fifth(load("crowd", 0)).await
}

#[rel4::test]
async fn a_child_whose_child_spins() -> Result<()> {
    gets_a_fifth(load("child", 1)).await
}

#[rel4::test]
async fn a_child_that_floods_its_buffer_and_runs_it() -> Result<()> {
    gets_a_fifth(load("run", 0)).await
}

#[rel4::test]
async fn a_child_that_floods_its_buffer_and_leaves_it_to_the_worker() -> Result<()> {
    gets_a_fifth(load("worker", 0)).await
}

#[rel4::test]
async fn a_child_that_floods_added_workers() -> Result<()> {
    gets_a_fifth(load("maps", 0)).await
}

#[rel4::test]
async fn a_child_that_keeps_the_broker_busy() -> Result<()> {
    for name in ["broker", "doorbell"] {
        let _child = start(load(name, 0).budget(BUDGET, PERIOD)).await?;
        let percent = percent_taken(PERIOD * 7 / 10);
        // It pays an estimate for what the broker cannot measure.
        assert!((15.0..=21.0).contains(&percent));
    }
    Ok(())
}

#[rel4::test]
async fn a_child_that_makes_scheduling_contexts() -> Result<()> {
    gets_a_fifth(load("contexts", 0)).await
}

#[rel4::test]
async fn the_smaller_of_two_nested_budgets_holds() -> Result<()> {
    for inner in [load("thread", 0), load("child", 1)] {
        gets_a_fifth(inner.clone().arg(8)).await?;
        let _child = start(inner.arg(2).budget(ms(8), PERIOD)).await?;
        assert_a_fifth_is_taken();
    }
    Ok(())
}

/// A thread's body that spins until the flag is set.
fn spin_until(stop: &Arc<AtomicBool>) -> impl FnOnce() + use<> {
    let stop = stop.clone();
    move || while !stop.load(Relaxed) {}
}

fn budgeted_thread() -> thread::Builder {
    (thread::Builder::new().priority(PRIORITY)).budget(BUDGET, PERIOD)
}

#[rel4::test]
async fn a_thread_that_spins() -> Result<()> {
    let stop = Arc::default();
    let spinner = budgeted_thread().spawn_blocking(spin_until(&stop)).await?;
    assert_a_fifth_is_taken();
    stop.store(true, Relaxed);
    spinner.await;
    Ok(())
}

/// The thread does little but take the heap's lock, so it mostly runs out while it holds that.
#[rel4::test]
async fn a_thread_that_runs_out_with_a_lock_holds_up_no_other() -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    let allocate = || drop(black_box(alloc::vec![0_u8; 1]));
    let is_stopped = stop.clone();
    let thread =
        (thread::Builder::new().priority(PRIORITY)).budget(Duration::from_micros(200), ms(2));
    let thread = thread.spawn_blocking(move || {
        while !is_stopped.load(Relaxed) {
            allocate()
        }
    });
    let (thread, start) = (thread.await?, Instant::now());
    while start.elapsed() < 4 * PERIOD {
        let before = Instant::now();
        (0..20).for_each(|_| allocate());
        assert!(before.elapsed() < ms(1));
    }
    stop.store(true, Relaxed);
    thread.await;
    Ok(())
}

#[rel4::test]
async fn what_a_thread_with_a_budget_starts_outlives_it() -> Result<()> {
    let stop = Arc::default();
    let body = spin_until(&stop);
    let spawner = budgeted_thread().spawn(async || {
        let thread = thread::Builder::new().priority(1).spawn_blocking(body);
        join(thread, peer("exit").arg(7).priority(1).start()).await
    });
    let (thread, child) = spawner.await?.await;
    stop.store(true, Relaxed);
    thread?.await;
    assert_eq!(child?.wait().await, ExitStatus::Exited(7));
    Ok(())
}

/// A time-out that keeps the core busy, since the clock of an idle machine follows the host's.
async fn poll_for<T>(time: Duration, mut future: impl Future<Output = T> + Unpin) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < time {
        if let Some(output) = (&mut future).now_or_never() {
            return Some(output);
        }
        yield_now().await;
    }
    None
}

/// A child that spins. One wait has taken all its earlier overruns, and another the latest.
async fn just_after_an_overrun() -> Result<Child> {
    let (child, _) = start(load("spin", 0).budget(BUDGET, PERIOD)).await?;
    work_until(Instant::now() + 3 * PERIOD);
    child.overrun().await?;
    child.overrun().await?;
    Ok(child)
}

#[rel4::test]
async fn each_period_has_one_overrun_and_unseen_ones_count_as_one() -> Result<()> {
    let child = just_after_an_overrun().await?;
    for _ in 0..4 {
        let mut next = pin!(child.overrun());
        assert_eq!(poll_for(PERIOD / 2, &mut next).await, None);
        assert_eq!(poll_for(PERIOD * 3 / 4, next).await, Some(Ok(())));
    }
    Ok(())
}

#[rel4::test]
async fn a_parent_selects_the_child_that_overruns() -> Result<()> {
    let (mut idle, _) = start(load("idle", 0).budget(ms(100), ms(200))).await?;
    let (spinner, _) = start(load("spin", 0).budget(BUDGET, PERIOD)).await?;
    for _ in 0..3 {
        let (overrun, end) = (pin!(idle.overrun()), pin!(idle.wait()));
        let first = select(select(overrun, end), pin!(spinner.overrun()))
            .map(|first| match first {
                Either::Left(_) => None,
                Either::Right((outcome, _)) => Some(outcome),
            })
            .await;
        assert_eq!(first, Some(Ok(())));
    }
    Ok(())
}

#[rel4::test]
async fn a_dropped_wait_loses_no_overrun() -> Result<()> {
    let child = just_after_an_overrun().await?;
    let mut dropped = child.overrun().boxed_local();
    assert_eq!(poll_for(PERIOD / 10, &mut dropped).await, None);
    work_until(Instant::now() + PERIOD + PERIOD / 4);
    drop(dropped);
    let next = poll_for(PERIOD / 10, pin!(child.overrun())).await;
    assert_eq!(next, Some(Ok(())));
    Ok(())
}

#[rel4::test]
async fn a_wait_ends_with_the_child_and_a_restart_keeps_the_budget() -> Result<()> {
    let (mut child, begun) = start(load("spin", 0).budget(BUDGET, PERIOD)).await?;
    let earlier = child.overrun();
    child.restart().await?;
    assert_eq!(earlier.await, Err(Error::Disconnected));
    AsyncNotification::new(*begun).await?.wait().await;
    assert_a_fifth_is_taken();
    child.overrun().await?;

    let mut child = peer("exit").arg(0).budget(ms(100), ms(200)).start().await?;
    let (overrun, status) = join(child.overrun(), child.wait()).await;
    assert_eq!(
        (overrun, status.success()),
        (Err(Error::Disconnected), true)
    );
    Ok(())
}

#[rel4::test]
async fn a_child_that_is_out_of_budget_is_killed_at_once_and_gives_all_back() -> Result<()> {
    gives_all_back(async || {
        let period = Duration::from_secs(3600);
        let (mut child, _) = start(load("threads", 0).budget(ms(30), period)).await?;
        child.overrun().await?;
        assert_eq!(child.kill().await, ExitStatus::Killed);
        budgeted_thread().spawn(async || ()).await?.await;
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_bad_budget_is_refused_with_the_cause() -> Result<()> {
    let before = memory::usage();
    for (budget, period, cause) in [
        (Duration::ZERO, PERIOD, "at least 20 µs"),
        (Duration::from_nanos(19_999), PERIOD, "at least 20 µs"),
        (BUDGET, Duration::ZERO, "at most its period"),
        (
            PERIOD + Duration::from_nanos(1),
            PERIOD,
            "at most its period",
        ),
        (BUDGET, Duration::MAX, "period is too long"),
        (Duration::MAX, Duration::MAX, "period is too long"),
    ] {
        let child = peer("idle").budget(budget, period).start().await;
        let thread = thread::Builder::new().budget(budget, period);
        for error in [child.err(), thread.spawn_blocking(|| ()).await.err()] {
            let message = error.expect("it is refused").to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
    assert!(memory::usage().free_memory >= before.free_memory);
    let overrun = peer("idle").start().await?.overrun().await;
    assert!(matches!(overrun, Err(Error::InvalidInput(_))));
    Ok(())
}

#[rel4::test]
async fn the_least_budget_is_enough_to_end() -> Result<()> {
    let (least, period) = (Duration::from_micros(20), Duration::from_micros(100));
    succeeds(peer("exit").arg(0).budget(least, period)).await
}

#[rel4::test]
async fn seven_budgets_lie_within_each_other_and_no_more() -> Result<()> {
    succeeds(parent("nest", 6).arg(6).budget(PERIOD, PERIOD)).await
}
