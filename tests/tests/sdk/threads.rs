//! Threads, each with a runtime of its own.

use crate::support::leaks_nothing;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::future::pending;
use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use futures_util::future::{join_all, try_join_all};
use rel4::cap::{Frame, Rights};
use rel4::memory::{self, PAGE_SIZE, allocate};
use rel4::thread::{self, Backend, Builder};
use rel4::time::{Duration, sleep};
use rel4::{Env, Error, Result};

#[rel4::test]
async fn each_core_runs_a_thread_with_syscalls_and_timers(env: Env) -> Result<()> {
    let frame = allocate::<Frame>().await?;
    let (cap, address) = (*frame, frame.page_get_address().await?);
    let work = async move || {
        sleep(Duration::from_millis(1)).await;
        let ask = |_| rel4::spawn(cap.page_get_address());
        let answers = join_all((0..100).map(ask)).await;
        assert_eq!(answers, [Ok(Ok(address)); 100]);
        (thread::core(), thread::backend())
    };
    let start = |core| Builder::new().core(core).spawn(work);
    let threads = try_join_all((0..env.cores()).map(start)).await?;
    let expected = (0..env.cores()).map(|core| (core, thread::backend()));
    assert_eq!(join_all(threads).await, Vec::from_iter(expected));

    let beyond = start(env.cores()).await.err();
    assert_eq!(beyond, Some(Error::NotFound("core")));
    Ok(())
}

/// On one core, the spawner could not go on while the other thread spins.
#[rel4::test]
async fn a_thread_of_higher_priority_has_only_its_own_core(env: Env) -> Result<()> {
    static RELEASED: AtomicBool = AtomicBool::new(false);
    static RAN: AtomicBool = AtomicBool::new(false);
    let urgent = Builder::new().priority(thread::DEFAULT_PRIORITY + 1);
    let here = urgent
        .clone()
        .spawn_blocking(|| RAN.store(true, SeqCst))
        .await?;
    assert!(RAN.load(SeqCst));
    here.await;
    if env.cores() > 1 {
        let spin = || {
            while !RELEASED.load(SeqCst) {
                spin_loop()
            }
        };
        let there = urgent.core(1).spawn_blocking(spin).await?;
        sleep(Duration::from_millis(1)).await;
        RELEASED.store(true, SeqCst);
        there.await;
    }
    Ok(())
}

#[rel4::test]
async fn threads_of_either_backend_wake_each_other(env: Env) -> Result<()> {
    for backend in [rel4_tests::hardware_backend(), Backend::Notify] {
        let (ping, pings) = async_channel::bounded(1);
        let (pong, pongs) = async_channel::bounded(1);
        let echo = async move || {
            while let Ok(number) = pings.recv().await {
                pong.send(number + 1).await.unwrap();
            }
        };
        let builder = Builder::new().core(env.cores() - 1).backend(backend);
        let thread = builder.spawn(echo).await?;
        for number in 0..200 {
            ping.send(number).await.unwrap();
            assert_eq!(pongs.recv().await, Ok(number + 1));
        }
        drop(ping);
        thread.await;
    }
    Ok(())
}

#[rel4::test]
async fn a_thread_drops_its_tasks_and_gives_everything_back(env: Env) -> Result<()> {
    leaks_nothing(async || {
        let witness = Arc::new(());
        let held = witness.clone();
        let work = async move || {
            let page = memory::map(1).await;
            rel4::spawn(async move {
                let _held = (held, page, allocate::<Frame>().await);
                pending::<()>().await;
            });
            rel4::task::yield_now().await;
        };
        Builder::new()
            .core(env.cores() - 1)
            .spawn(work)
            .await?
            .await;
        assert_eq!(Arc::strong_count(&witness), 1);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_thread_runs_on_without_its_handle() -> Result<()> {
    let (sender, receiver) = async_channel::bounded(1);
    let work = async move || {
        sleep(Duration::from_millis(1)).await;
        sender.send(7).await
    };
    drop(Builder::new().spawn(work).await?);
    assert_eq!(receiver.recv().await, Ok(7));
    Ok(())
}

#[rel4::test]
async fn a_mapping_is_freed_by_the_thread_that_drops_it(env: Env) -> Result<()> {
    leaks_nothing(async || {
        let mut page = memory::map(1).await?;
        page[0] = 7;
        let builder = Builder::new().core(env.cores() - 1);
        assert_eq!(builder.spawn_blocking(move || page[0]).await?.await, 7);
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_thread_has_the_stack_that_it_asks_for() -> Result<()> {
    let work = || black_box(&[black_box(1u8); 1 << 20])[1 << 19];
    let thread = Builder::new().stack(4 << 20).spawn_blocking(work).await?;
    assert_eq!(thread.await, 1);
    Ok(())
}

#[rel4::test]
async fn each_thread_keeps_its_floating_point_registers() -> Result<()> {
    let sum = |step: f64| {
        (0..100).fold(0.0, |sum, _| {
            thread::yield_now();
            sum + black_box(step)
        })
    };
    let other = Builder::new().spawn(async move || sum(0.25)).await?;
    assert_eq!((sum(0.5), other.await), (50.0, 25.0));
    Ok(())
}

#[rel4::test]
async fn the_capability_of_an_ended_thread_never_names_a_mapping() -> Result<()> {
    let thread = Builder::new().spawn_blocking(|| ()).await?;
    let stale = thread.tcb();
    thread.await;
    memory::usage();
    // Single pages fill every gap among the slots.
    let _pages = try_join_all((0..500).map(|_| memory::map(PAGE_SIZE))).await?;
    let copy = memory::Slot::copy(stale, Rights::all()).await;
    assert_eq!(copy.err(), Some(Error::Stale));
    Ok(())
}
