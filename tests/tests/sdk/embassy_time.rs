//! The unmodified `embassy-time` on the SDK's driver.

use alloc::sync::Arc;
use alloc::task::Wake;
use alloc::vec::Vec;
use core::future::poll_fn;
use core::mem::ManuallyDrop;
use core::pin::pin;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::task::{Context, RawWaker, RawWakerVTable, Waker};
use embassy_time::{Duration, Instant, Ticker, TimeoutError, Timer, with_timeout};
use futures_util::FutureExt;
use futures_util::future::join_all;
use rel4::{Env, Result, thread, time};

const STEP: Duration = Duration::from_millis(2);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[rel4::test]
async fn timers_end_on_every_core_and_never_early(env: Env) -> Result<()> {
    let mut threads = Vec::new();
    for core in 0..env.cores() {
        let thread = thread::Builder::new().core(core).spawn(async || {
            let start = time::Instant::now();
            let mut ticker = Ticker::every(STEP);
            for _ in 0..5 {
                ticker.next().await;
            }
            // Less one tick, to which `embassy-time` rounds the start down.
            assert!(start.elapsed().as_micros() >= 9999);
            join_all((0..100).map(|steps| Timer::after(STEP * (steps % 10)))).await;
            with_timeout(STEP, Timer::after(HOUR)).await
        });
        threads.push(thread.await?);
    }
    let ends = join_all(threads).await;
    assert!(ends.iter().all(|end| *end == Err(TimeoutError)));
    Ok(())
}

#[rel4::test]
async fn a_thread_without_a_runtime_is_woken() -> Result<()> {
    let wait = || {
        let (flag, deadline) = (Arc::new(Flag::default()), Instant::now() + STEP * 10);
        let (waker, mut timer) = (Waker::from(flag.clone()), pin!(Timer::at(deadline)));
        while (timer.as_mut().poll(&mut Context::from_waker(&waker))).is_pending() {
            while !flag.0.swap(false, SeqCst) {
                thread::yield_now();
            }
        }
        Instant::now() >= deadline
    };
    assert!(thread::Builder::new().spawn_blocking(wait).await?.await);
    Ok(())
}

#[rel4::test]
async fn a_long_timer_is_polled_a_few_times() {
    let (mut timer, mut polls) = (Timer::after_millis(500), 0);
    poll_fn(|task| {
        polls += 1;
        timer.poll_unpin(task)
    })
    .await;
    // At the start, after 100, 200 and 400 ms at the earliest, and at the end.
    assert!(polls <= 5, "{polls} polls");
}

#[rel4::test]
async fn dropped_timers_give_their_wakers_back_long_before_their_deadlines() {
    let flags = Vec::from_iter((0..1000).map(|_| Arc::new(Flag::default())));
    for flag in &flags {
        let waker = Waker::from(flag.clone());
        for _ in 0..3 {
            let poll = Timer::after(HOUR).poll_unpin(&mut Context::from_waker(&waker));
            assert!(poll.is_pending());
        }
        // Ours, the waker, the driver's, and one that it may be waking.
        assert!(Arc::strong_count(flag) <= 4);
    }
    while flags.iter().any(|flag| Arc::strong_count(flag) > 1) {
        time::sleep(time::Duration::from_millis(50)).await;
    }
}

/// Polls with a waker that only points to `target`, and whose clones are those of `target`.
#[allow(unsafe_code)]
fn poll_through(timer: &mut Timer, target: &Waker) {
    fn target_of<'a>(data: *const ()) -> &'a Waker {
        // SAFETY: `data` is `target`, which outlives the only waker that has this table.
        unsafe { &*data.cast() }
    }
    fn clone(data: *const ()) -> RawWaker {
        let clone = ManuallyDrop::new(target_of(data).clone());
        RawWaker::new(clone.data(), clone.vtable())
    }
    fn wake(data: *const ()) {
        target_of(data).wake_by_ref();
    }
    static TABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake, drop);
    // SAFETY: the waker owns nothing, and each function passes the call on to `target`, which is `Sync`.
    let waker = unsafe { Waker::new(ptr::from_ref(target).cast(), &TABLE) };
    let poll = timer.poll_unpin(&mut Context::from_waker(&waker));
    assert!(poll.is_pending());
}

#[rel4::test]
async fn borrowed_wakers_at_one_address_each_get_their_own_wake() {
    let flags = [(); 2].map(|()| Arc::new(Flag::default()));
    let mut target = Waker::noop().clone();
    for flag in &flags {
        target.clone_from(&flag.clone().into());
        poll_through(&mut Timer::after(STEP * 10), &target);
    }
    let woken = time::timeout(time::Duration::from_secs(15), async {
        while !flags.iter().all(|flag| flag.0.load(SeqCst)) {
            time::sleep(time::Duration::from_millis(5)).await;
        }
    });
    woken.await.expect("both are woken");
}
