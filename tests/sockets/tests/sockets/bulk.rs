//! Streams that outgrow their pipes, and borrow a window's large rings.

use crate::{Host, PATIENCE, builder, pattern, receive, send, worker};
use alloc::vec::Vec;
use futures_util::future::{try_join, try_join_all};
use rel4::task::JoinHandle;
use rel4::time::{Duration, sleep, timeout};
use rel4_net::{DetachedStream, Error, Network, Result, TcpStream};

pub const SMALL: usize = 1504;
const BUFFER: usize = 18_400 - SMALL;
const LARGE: usize = 32 << 10;
const RINGS: usize = 8;
/// What a stream with a large ring takes at least while its peer does not read. The two buffers and the
/// peer's pipe never hold all of it.
pub const STALLED: usize = 2 * BUFFER + SMALL + LARGE;

/// Offers more than any ring holds of the test stream from `position`, and returns how much was taken.
fn offer(stream: &TcpStream, position: usize) -> Result<usize> {
    stream.try_write(&Vec::from_iter((position..=position + LARGE).map(pattern)))
}

/// Writes the test stream from `position` up to [`STALLED`].
pub async fn stall(stream: &TcpStream, position: usize) {
    worker::write_stalled(stream, &Vec::from_iter((position..STALLED).map(pattern))).await;
}

#[rel4::test]
async fn rings_go_from_idle_and_closed_streams_to_busy_ones() -> Result<()> {
    let host = Host::start(builder()).await?;
    let mut idle = Vec::new();
    for _ in 0..=RINGS {
        let (near, far) = host.pair().await?;
        assert_eq!(offer(&near, 0), Ok(LARGE));
        near.shutdown();
        assert_eq!(receive(&far, 0).await, Ok(LARGE));
        idle.push((near, far));
    }
    // Nobody reads these, so they keep their rings.
    let mut stalled = Vec::new();
    for _ in 0..RINGS {
        let (near, far) = host.pair().await?;
        assert_eq!(offer(&near, 0), Ok(LARGE));
        stall(&near, LARGE).await;
        stalled.push((near, far));
    }
    let (unlucky, _its_peer) = host.pair().await?;
    assert_eq!(offer(&unlucky, 0), Ok(SMALL));
    // The new stream comes first, so that it has the place of none of them.
    let (near, _far) = host.pair().await?;
    let sockets = host.network.status().await?.sockets;
    let (last, _its_peer) = stalled.swap_remove(RINGS - 1);
    last.abort();
    host.wait_for_sockets(sockets - 1).await?;
    assert_eq!(offer(&near, 0), Ok(LARGE));
    Ok(())
}

#[rel4::test]
async fn more_streams_than_rings_each_get_their_own_bytes() -> Result<()> {
    const LENGTH: usize = 100_000;
    let host = Host::start(builder()).await?;
    let mut pairs = Vec::new();
    for _ in 0..RINGS + 4 {
        pairs.push(host.pair().await?);
    }
    // Each has another part of the test stream.
    let transfers = (0..)
        .step_by(37)
        .zip(&pairs)
        .map(async |(start, (near, far))| {
            let write = async { send(near, start..LENGTH).await.map(|()| near.shutdown()) };
            assert_eq!(try_join(write, receive(far, start)).await?.1, LENGTH);
            Ok::<_, Error>(())
        });
    try_join_all(transfers).await.map(drop)
}

#[rel4::test]
async fn the_end_of_a_detached_stream_follows_the_bytes_of_its_large_ring() -> Result<()> {
    const LENGTH: usize = 15_000;
    let host = Host::start(builder()).await?;
    let (near, mut far) = host.pair().await?;
    send(&near, 0..LENGTH).await?;
    near.shutdown();
    // It gets a ring once it has emptied its pipe.
    let (mut bytes, mut position) = (alloc::vec![0; LENGTH], 0);
    sleep(Duration::from_millis(20)).await;
    while let count @ ..=SMALL = far.peek(&mut bytes).await? {
        assert_ne!(count, 0, "it never had a large ring");
        position += far.read(&mut bytes[..count]).await?;
    }
    for _ in 0..3 {
        far = far.detach().await?.attach(&host.network).await?;
    }
    assert_eq!(receive(&far, position).await, Ok(LENGTH));
    Ok(())
}

/// A stream on its way, and its peer.
type Moving<T> = (T, TcpStream);

/// Detaches stalled streams until one has to wait, and returns the others and that one.
async fn use_up_allowance(
    host: &Host,
) -> Result<(
    Vec<Moving<DetachedStream>>,
    Moving<JoinHandle<Result<DetachedStream>>>,
)> {
    let mut moved = Vec::new();
    loop {
        assert!(moved.len() < 100, "the stack keeps any amount");
        let (near, far) = host.pair().await?;
        stall(&near, 0).await;
        let detaching = rel4::spawn(near.detach());
        // The stack answers calls in order.
        for _ in 0..4 {
            host.network.status().await?;
        }
        if !detaching.is_finished() {
            assert!(moved.len() * LARGE >= 1 << 20);
            return Ok((moved, (detaching, far)));
        }
        moved.push((detaching.await.unwrap()?, far));
    }
}

#[rel4::test]
async fn a_process_that_has_used_up_its_allowance_holds_up_only_itself() -> Result<()> {
    let host = Host::start(builder()).await?;
    let other = Network::connect().await?;
    let (mut moved, (detaching, far)) = use_up_allowance(&host).await?;

    // The stack cannot take over this one's bytes, and its peer must not keep the window.
    let (dropped, left) = host.pair().await?;
    dropped.set_timeout(Duration::from_secs(1))?;
    stall(&dropped, 0).await;
    drop(dropped);

    let (_child, worker) = worker("worker").await?;
    let (near, _far) = host.pair().await?;
    let stalled = timeout(PATIENCE, worker.stall(near.detach().await?, STALLED)).await;
    let _stalled = stalled.expect("another process's detach does not wait")?;
    let (near, read) = host.pair().await?;
    send(&near, 0..15_000).await?;
    near.shutdown();
    sleep(Duration::from_millis(20)).await;
    assert!(worker.longest_read(read.detach().await?).await? > SMALL);

    let reset = timeout(PATIENCE, async {
        while left.try_write(b"") != Err(Error::Reset) {
            sleep(Duration::from_millis(10)).await;
        }
    });
    reset.await.expect("the overdue stream is reset");

    let finish = async {
        detaching.await.unwrap()?.attach(&other).await?.shutdown();
        Ok(())
    };
    assert_eq!(try_join(finish, receive(&far, 0)).await?.1, STALLED);
    let (detached, far) = moved.pop().unwrap();
    detached.attach(&other).await?.shutdown();
    assert_eq!(receive(&far, 0).await, Ok(STALLED));
    Ok(())
}
