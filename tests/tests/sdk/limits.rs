//! Running out gives an error that names the resource, and the program goes on.

use crate::support::{leaks_nothing, peer, succeeds};
use alloc::string::ToString;
use alloc::vec::Vec;
use futures_util::future::join_all;
use rel4::cap::Notification;
use rel4::memory::{self, SDK_BASE, allocate};
use rel4::sel4::AsyncNotification;
use rel4::{Env, Error, Resource, Result, thread};
use rel4_tests::require;

#[rel4::test]
async fn memory_runs_out_and_comes_back() -> Result<()> {
    succeeds(peer("exhaust-memory")).await
}

#[rel4::test]
async fn the_heap_runs_out_and_comes_back() -> Result<()> {
    succeeds(peer("exhaust-heap")).await
}

#[rel4::test]
async fn slots_run_out_and_come_back() -> Result<()> {
    succeeds(peer("exhaust-slots")).await
}

#[rel4::test]
async fn a_thread_that_does_not_fit_is_refused() -> Result<()> {
    succeeds(peer("exhaust-with-threads").memory(4 << 20)).await
}

#[rel4::test]
async fn a_thread_that_barely_fits_runs() -> Result<()> {
    succeeds(peer("exhaust-before-a-thread").memory(4 << 20)).await
}

#[rel4::test]
async fn a_plain_call_that_does_not_fit_is_refused(env: Env) -> Result<()> {
    require!(
        env.has_extensions(),
        "stock seL4 needs a thread for each call"
    );
    succeeds(peer("exhaust-with-calls").memory(4 << 20)).await
}

#[rel4::test]
async fn a_request_for_too_much_takes_nothing() -> Result<()> {
    leaks_nothing(async || {
        let errors = [
            memory::map(usize::MAX).await.err(),
            memory::map(memory::usage().free_memory + 1).await.err(),
            memory::map_range(4 << 30, SDK_BASE / 2).await.err(),
            memory::allocate_untyped(38).await.err(),
            memory::allocate_cnode(30).await.err(),
            thread::Builder::new()
                .stack(usize::MAX)
                .spawn(async || ())
                .await
                .err(),
        ];
        assert_eq!(errors, [Some(Error::OutOf(Resource::Memory)); 6]);
        assert_eq!(errors[0].unwrap().to_string(), "out of memory");
        Ok(())
    })
    .await
}

#[rel4::test]
async fn vectors_run_out_and_come_back(env: Env) -> Result<()> {
    let (notification, mut waiters) = (allocate::<Notification>().await?, Vec::new());
    for _ in 0..32 {
        waiters.push(AsyncNotification::new(*notification).await?);
    }
    let refused = AsyncNotification::new(*notification).await.err();
    // An operation needs no vector.
    let expected = (!env.has_extensions()).then_some(Error::OutOf(Resource::Vectors));
    assert_eq!(refused, expected);
    waiters.clear();
    let mut waiter = AsyncNotification::new(*notification).await?;
    notification.signal();
    assert_eq!(waiter.wait().await, 0);
    Ok(())
}

#[rel4::test]
async fn threads_run_out_and_come_back() -> Result<()> {
    let builder = thread::Builder::new()
        .stack(64 << 10)
        .backend(thread::Backend::Notify);
    let (stop, stopped) = async_channel::bounded::<()>(1);
    let start = || {
        let stopped = stopped.clone();
        builder.clone().spawn(async move || stopped.recv().await)
    };
    let mut threads = Vec::new();
    let error = loop {
        match start().await {
            Ok(thread) => threads.push(thread),
            Err(error) => break error,
        }
    };
    assert_eq!(error, Error::OutOf(Resource::Threads));
    // The SDK's own threads count too.
    assert!((250..256).contains(&threads.len()));
    stop.close();
    join_all(threads).await;
    assert!(start().await?.await.is_err());
    Ok(())
}
