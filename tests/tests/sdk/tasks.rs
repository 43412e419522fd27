//! The executor on the kernel: tasks, timers, and futures of other crates.

use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use async_lock::{Barrier, Mutex, Semaphore};
use core::cell::{Cell, RefCell};
use core::future::pending;
use core::pin::pin;
use futures_util::future::{Either, join_all, select, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use rel4::cap::Frame;
use rel4::memory::allocate;
use rel4::task::{Aborted, Priority, spawn_with_priority, yield_now};
use rel4::time::{Duration, Instant, sleep, sleep_until, timeout};
use rel4::{Env, Error, Result, spawn, stats, thread};

const MILLISECOND: Duration = Duration::from_millis(1);

#[rel4::test]
async fn higher_priorities_run_first_and_peers_take_turns() {
    let log = Rc::new(RefCell::new(Vec::new()));
    let start = |(level, name)| {
        let log = log.clone();
        spawn_with_priority(Priority::new(level).unwrap(), async move {
            log.borrow_mut().push(name);
            yield_now().await;
            log.borrow_mut().push(name);
        })
    };
    join_all([(0, b'd'), (4, b'b'), (4, b'c'), (7, b'a')].map(start)).await;
    assert_eq!(*log.borrow(), b"aabcbcdd");
}

#[rel4::test]
async fn an_aborted_task_is_dropped() {
    let witness = Rc::new(());
    let held = witness.clone();
    let task = spawn(async move {
        sleep(Duration::MAX).await;
        drop(held);
    });
    yield_now().await;
    task.abort();
    assert_eq!(task.await, Err(Aborted));
    assert_eq!(Rc::strong_count(&witness), 1);
}

#[rel4::test]
async fn timers_fire_in_the_order_of_their_deadlines() {
    let fired = Rc::new(RefCell::new(Vec::new()));
    let first = Instant::now() + 20 * MILLISECOND;
    let start = |step: u32| {
        let fired = fired.clone();
        spawn(async move {
            let deadline = first + step * MILLISECOND;
            // On a slow machine a task may start too late to have a place in the order.
            let in_time = Instant::now() < first;
            sleep_until(deadline).await;
            assert!(Instant::now() >= deadline);
            fired.borrow_mut().extend(in_time.then_some(step));
        })
    };
    join_all([5, 1, 4, 2, 3, 0].map(start)).await;
    assert!(fired.borrow().is_sorted(), "{fired:?}");
}

#[rel4::test]
async fn a_timeout_ends_only_what_is_late() -> Result<()> {
    assert_eq!(
        timeout(MILLISECOND, pending::<()>()).await,
        Err(Error::TimedOut)
    );
    assert_eq!(timeout(Duration::ZERO, async { 7 }).await, Ok(7));
    timeout(Duration::MAX, sleep(MILLISECOND)).await
}

#[rel4::test]
async fn a_timer_fires_beside_a_task_that_is_always_ready() {
    let spin = pin!(async {
        loop {
            yield_now().await;
        }
    });
    let first: Either<_, ((), _)> = select(sleep(MILLISECOND), spin).await;
    assert!(matches!(first, Either::Left(_)));
}

#[rel4::test]
async fn an_idle_thread_sleeps() {
    let before = stats();
    sleep(100 * MILLISECOND).await;
    let after = stats();
    assert!(
        (1..10).contains(&(after.sleeps - before.sleeps)),
        "{before:?} {after:?}"
    );
    assert!(after.polls - before.polls < 10);
}

#[rel4::test]
async fn stream_combinators_drive_syscalls() -> Result<()> {
    let address = async |_| {
        let frame = allocate::<Frame>().await?;
        Ok::<_, Error>((frame.page_get_address().await?, frame))
    };
    let in_flight = stream::iter(0..300).map(address).buffer_unordered(64);
    let frames: Vec<_> = in_flight.try_collect().await?;
    assert_eq!(frames.len(), 300);
    for (address, frame) in frames {
        assert_eq!(frame.page_get_address_blocking(), Ok(address));
    }
    Ok(())
}

#[rel4::test]
async fn a_semaphore_bounds_the_tasks_inside() {
    let (permits, inside, most) = (Semaphore::new(3), Cell::new(0), Cell::new(0));
    let visit = async |_| {
        let _permit = permits.acquire().await;
        inside.update(|count| count + 1);
        most.set(most.get().max(inside.get()));
        yield_now().await;
        inside.update(|count| count - 1);
    };
    join_all((0..20).map(visit)).await;
    assert_eq!(most.get(), 3);
}

#[rel4::test]
async fn an_async_mutex_holds_across_threads(env: Env) -> Result<()> {
    let shared = Arc::new((Mutex::new(0), Barrier::new(3)));
    let start = |id: usize| {
        let shared = shared.clone();
        let count = async move || {
            shared.1.wait().await;
            for _ in 0..50 {
                let mut total = shared.0.lock().await;
                let seen = *total;
                thread::yield_now();
                yield_now().await;
                *total = seen + 1;
            }
        };
        thread::Builder::new().core(id % env.cores()).spawn(count)
    };
    join_all(try_join_all((0..3).map(start)).await?).await;
    assert_eq!(*shared.0.lock().await, 150);
    Ok(())
}
