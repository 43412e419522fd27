//! Calls that are dropped or time out.

use crate::support::{ask, echo, message, pair, pause, settled_usage};
use alloc::boxed::Box;
use core::pin::Pin;
use futures_util::FutureExt;
use futures_util::future::{try_join, try_join_all};
use rel4::cap::{Notification, Rights};
use rel4::ipc::{Client, Message, Options};
use rel4::memory::{self, Slot};
use rel4::time::{Duration, timeout};
use rel4::{Error, Result};
use rel4_tests::ipc::op;

#[rel4::test]
async fn a_late_reply_goes_to_no_other_call() -> Result<()> {
    let (_child, client) = echo(8).await?;
    let held = timeout(Duration::from_millis(5), ask(&client, op::HOLD, &[1]));
    assert_eq!(held.await, Err(Error::TimedOut));
    assert_eq!(ask(&client, op::COUNT, &[]).await?, [1]);
    assert_eq!(ask(&client, op::RELEASE, &[2]).await?, [4]);
    assert_eq!(ask(&client, op::DOUBLE, &[3]).await?, [6]);
    Ok(())
}

/// Polls a call once for each of these, which says whether it has a buffer. Its position is its label.
fn start_calls<const N: usize>(
    client: &Client,
    has_buffer: [bool; N],
) -> [Option<Pin<Box<impl Future<Output = Result<()>>>>>; N] {
    core::array::from_fn(|label| {
        let mut request = message(label as u32, &[label]);
        request.buffer = has_buffer[label].then(|| client.try_buffer(1).unwrap());
        let mut call = Box::pin(async move { client.call(&mut request).await });
        assert!(call.as_mut().now_or_never().is_none());
        Some(call)
    })
}

#[rel4::test]
async fn a_call_dropped_while_it_waits_for_room_is_never_sent() -> Result<()> {
    for has_buffer in [false, true] {
        let (server, client) = pair(Options::new().capacity(2)).await?;
        let mut calls = start_calls(&client, [has_buffer; 5]);
        let mut message = Message::new();
        let (first, _second) = (
            server.recv(&mut message).await,
            server.recv(&mut message).await,
        );
        calls[3] = None;
        // A plain call is sent as soon as there is room. Any other is given the room, and must pass it on.
        if !has_buffer {
            calls[2] = None;
        }
        drop(first);
        pause().await;
        calls[2] = None;
        assert!((calls[4].as_mut().and_then(FutureExt::now_or_never)).is_none());
        server.recv(&mut message).await;
        assert_eq!((message.label, message.words()), (4, &[4][..]));
    }
    Ok(())
}

#[rel4::test]
async fn calls_that_wait_for_room_keep_their_order_with_and_without_buffers() -> Result<()> {
    let (server, client) = pair(Options::new().capacity(2)).await?;
    let has_buffer = [false, false, false, false, true, false, true, false];
    let calls = try_join_all(start_calls(&client, has_buffer).into_iter().flatten());
    let serve = async {
        let mut message = Message::new();
        for label in 0..has_buffer.len() {
            let request = server.recv(&mut message).await;
            assert_eq!(message.words(), [label]);
            request.reply(&mut Message::new())?;
        }
        Ok(())
    };
    try_join(calls, serve).await.map(drop)
}

#[rel4::test]
async fn ten_thousand_dropped_calls_leak_nothing() -> Result<()> {
    const BATCH: usize = 200;
    let (_child, client) = echo(256).await?;
    let bell = memory::allocate::<Notification>().await?;
    let drop_calls = async |batches| {
        for _ in 0..batches {
            for number in 0..BATCH {
                let mut message = message(
                    if number % 50 == 0 {
                        op::GIFTS
                    } else {
                        op::DOUBLE
                    },
                    &[number],
                );
                if number % 10 == 1 {
                    message.buffer = Some(client.buffer(300).await?);
                }
                if number % 50 == 2 {
                    message.capability = Some(Slot::copy(*bell, Rights::WRITE).await?);
                }
                assert!(client.call(&mut message).now_or_never().is_none());
            }
            // The server has seen them all, so they were sent.
            assert_eq!(ask(&client, op::DOUBLE, &[21]).await?, [42]);
        }
        // All of the region is free again.
        drop(client.buffer(64 << 10).await?);
        let servers = ask(&client, op::USAGE, &[]).await?;
        Ok::<_, Error>((settled_usage().await, [servers[0], servers[1], servers[2]]))
    };
    let before = drop_calls(2).await?;
    let heap = rel4::stats().heap_bytes;
    assert_eq!(drop_calls(10_000 / BATCH).await?, before);
    // At most the records of a full channel.
    assert!(rel4::stats().heap_bytes - heap < 64 << 10);
    Ok(())
}
