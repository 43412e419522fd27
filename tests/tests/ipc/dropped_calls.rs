//! What a service makes of calls that their client has dropped.

use crate::support::{pair, pause, until, until_running, until_share_is_full, workshop};
use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::{join_all, select, try_join_all};
use rel4::ipc::{Message, Options};
use rel4::{Error, Result};
use rel4_tests::workshop::{WORKSHOP, WorkshopClient};

/// Drops the calls once `running` handlers run.
async fn abandon<F: Future>(
    calls: impl Iterator<Item = F>,
    observer: &WorkshopClient,
    running: usize,
) {
    select(
        Box::pin(join_all(calls)),
        Box::pin(until_running(observer, running)),
    )
    .await;
}

#[rel4::test]
async fn by_default_the_handler_runs_on_and_reconnect_leaves_it_alone() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let before = client.who().await?;
    abandon((0..3).map(|_| client.store(Vec::new())), &observer, 3).await;
    client.reconnect().await?;
    assert_eq!(
        (client.who().await?, client.counts().await?.running),
        (before, 3)
    );
    client.release().await?;
    until(async || {
        client
            .counts()
            .await
            .is_ok_and(|counts| counts.finished == 3)
    })
    .await;
    Ok(())
}

#[rel4::test]
async fn reconnect_replaces_a_channel_that_dropped_calls_have_filled() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let check = async |length| {
        let mut stuck = Box::pin(try_join_all((0..5).map(|_| client.store(vec![0; length]))));
        until(async || {
            let outcome = stuck.as_mut().now_or_never();
            assert!(matches!(outcome, None | Some(Err(Error::Disconnected))));
            assert_eq!(client.reconnect().await, Ok(()));
            outcome.is_some()
        })
        .await;
        until_running(&client, 0).await;
    };
    abandon((0..300).map(|_| client.store(Vec::new())), &observer, 256).await;
    check(0).await;
    // These fill the server's memory, and not the channel's places.
    let large = join_all((0..30).map(|_| client.store(vec![0; 60_000])));
    select(Box::pin(large), Box::pin(until_share_is_full(&observer))).await;
    check(60_000).await;
    Ok(())
}

#[rel4::test]
async fn a_method_can_be_dropped_with_its_call() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let mut kept = Box::pin(client.watch());
    assert_eq!(kept.as_mut().now_or_never(), None);
    for _ in 0..3 {
        abandon((0..255).map(|_| client.watch()), &observer, 256).await;
        until_running(&client, 1).await;
    }
    client.release().await?;
    kept.await?;
    assert_eq!(client.counts().await?.finished, 1);
    Ok(())
}

#[rel4::test]
async fn a_handler_can_await_the_cancellation() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    abandon((0..256).map(|_| client.until_cancelled()), &observer, 256).await;
    until_running(&client, 0).await;
    // This one is dropped before the server has seen it.
    assert_eq!(client.until_cancelled().now_or_never(), None);
    until(async || {
        client
            .counts()
            .await
            .is_ok_and(|counts| counts.finished == 257)
    })
    .await;
    Ok(())
}

#[rel4::test]
async fn a_cancellation_reaches_a_parked_channel() -> Result<()> {
    let (_child, client, observer) = workshop().await?;
    let _idle = join_all((0..6).map(|_| WorkshopClient::connect(WORKSHOP))).await;
    let (mut call, stream) = (Box::pin(client.watch()), client.numbers(1, 1).await?);
    assert_eq!(call.as_mut().now_or_never(), None);
    let park = async || {
        for _ in 0..30 {
            pause().await;
            assert!(observer.who().await.is_ok());
        }
    };
    until_running(&observer, 2).await;
    park().await;
    drop(call);
    until_running(&observer, 1).await;
    park().await;
    drop(stream);
    until_running(&observer, 0).await;
    Ok(())
}

#[rel4::test]
async fn a_request_is_cancelled_by_its_own_call_only() -> Result<()> {
    let (server, client) = pair(Options::new().capacity(2)).await?;
    let (mut sent, mut received) = (Message::new(), Message::new());
    // Each call has the place of the one before.
    for _ in 0..3 {
        let mut call = Box::pin(client.call(&mut sent));
        assert!(call.as_mut().now_or_never().is_none());
        let request = server.recv(&mut received).await;
        let mut cancelled = Box::pin(request.cancelled());
        pause().await;
        assert_eq!(cancelled.as_mut().now_or_never(), None);
        drop(call);
        cancelled.await;
        drop(request);
        pause().await;
    }
    Ok(())
}
