//! Buffers and capabilities in messages.

use crate::support::{echo, message, pair, pause};
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::FutureExt;
use rel4::cap::{Frame, Notification, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Client, Message, Options};
use rel4::memory::{self, Slot};
use rel4::{Error, Resource, Result};
use rel4_tests::ipc::{ECHO, op};

#[rel4::test]
async fn a_buffer_goes_there_and_back_without_a_copy() -> Result<()> {
    let (_child, client) = echo(8).await?;
    for length in [0, 1, 257, 64 << 10] {
        let mut bytes = Vec::from_iter((0..length).map(|index| (index % 251) as u8));
        let mut message = message(op::DOUBLE, &[]);
        let buffer = message.buffer.insert(client.buffer(length).await?);
        buffer.write(0, &bytes)?;
        let place = buffer.as_raw();
        client.call(&mut message).await?;
        let buffer = message.buffer.expect("the server sends it back");
        bytes.reverse();
        assert!(buffer.to_vec() == bytes);
        assert_eq!(buffer.as_raw(), place);
    }
    Ok(())
}

#[rel4::test]
async fn a_buffer_checks_its_bounds_and_its_channel() -> Result<()> {
    let (_child, client) = echo(8).await?;
    let too_large = |size, limit| Some(Error::TooLarge { size, limit });
    assert_eq!(client.buffer(65_537).await.err(), too_large(65_537, 65_536));
    let mut buffer = client.buffer(10).await?;
    assert_eq!(buffer.write(8, &[0; 3]).err(), too_large(11, 10));
    assert_eq!(
        buffer.read(usize::MAX, &mut [0]).err(),
        too_large(usize::MAX, 10)
    );
    assert_eq!(buffer.set_len(257).err(), too_large(257, 256));

    let mut message = message(op::DOUBLE, &[]);
    message.buffer = Some(buffer);
    let refused = Client::connect(ECHO).await?.call(&mut message).await;
    assert!(matches!(refused, Err(Error::InvalidInput(_))));
    client.call(&mut message).await?;
    assert_eq!(message.buffer.map(|buffer| buffer.len()), Some(10));
    Ok(())
}

#[rel4::test]
async fn an_allocation_waits_until_the_peer_drops_a_buffer() -> Result<()> {
    let (server, client) = pair(Options::new().buffer_bytes(4096)).await?;
    let mut message = Message::new();
    message.buffer = Some(client.buffer(4096).await?);
    client.send(&mut message).await?;
    server.recv(&mut message).await;
    let mut next = pin!(client.buffer(1));
    pause().await;
    assert!(next.as_mut().now_or_never().is_none());
    drop(message);
    assert_eq!(next.await?.len(), 1);
    Ok(())
}

#[rel4::test]
async fn running_out_of_buffers_says_so() -> Result<()> {
    let (_server, client) = pair(Options::new().buffer_bytes(4096)).await?;
    let held = client.try_buffer(4000)?;
    assert_eq!(
        client.try_buffer(1).err(),
        Some(Error::OutOf(Resource::Buffers))
    );
    drop(held);
    client.try_buffer(4096).map(drop)
}

#[rel4::test]
async fn a_buffer_outlives_the_peer_that_sent_it() -> Result<()> {
    let (mut child, client) = echo(8).await?;
    let mut message = message(op::GIFTS, &[]);
    client.call(&mut message).await?;
    let mut buffer = message.buffer.expect("the server sends one");
    buffer.write(0, &[5; 1000])?;
    let _all = client.buffer(64 << 10).await?;
    let mut waiting = pin!(client.buffer(1));
    assert!(waiting.as_mut().now_or_never().is_none());
    child.kill().await;
    assert_eq!(waiting.await.err(), Some(Error::Disconnected));
    assert!(buffer.to_vec() == [5; 1000]);
    Ok(())
}

#[rel4::test]
async fn capabilities_travel_both_ways() -> Result<()> {
    let (_child, client) = echo(2).await?;
    let bell = memory::allocate::<Notification>().await?;
    // More than the ring holds, so that each transit slot is used again.
    for badge in 1..=5 {
        let mut message = message(op::TRADE, &[]);
        message.capability = Some(Slot::mint(*bell, Rights::WRITE, badge).await?);
        client.call(&mut message).await?;
        assert_eq!(bell.poll(), badge);
        let slot = message.capability.expect("the server sends one");
        assert_eq!(slot.get::<Notification>(), None);
        assert_eq!(
            Mmio::map(slot.get::<Frame>().expect("it is a frame"))
                .await?
                .read(0),
            42
        );
    }
    Ok(())
}
