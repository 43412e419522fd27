//! One connection's life.

use crate::{Host, builder, local, pattern, ping, receive, send};
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::{try_join, try_join_all};
use rel4::Env;
use rel4::task::yield_now;
use rel4::thread::{self, Backend};
use rel4::time::{Duration, sleep, timeout};
use rel4_net::{Error, Impairment, Result, TcpStream};

#[rel4::test]
async fn each_direction_ends_by_itself() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let ask = async { send(&near, 0..60_000).await.map(|()| near.shutdown()) };
    assert_eq!(try_join(ask, receive(&far, 0)).await?.1, 60_000);
    assert_eq!(near.write(b"more").await, Err(Error::ShutDown));
    // Dropping the stream sends what it has not sent yet.
    let answer = async move { send(&far, 0..50_000).await };
    assert_eq!(try_join(answer, receive(&near, 0)).await?.1, 50_000);
    drop(near);
    host.sockets_come_back().await
}

/// Writes the test stream until that makes no progress, and returns how far it got.
async fn fill(stream: &TcpStream) -> Result<usize> {
    let mut sent = 0;
    loop {
        let bytes: [u8; 1000] = core::array::from_fn(|index| pattern(sent + index));
        match timeout(Duration::from_millis(100), stream.write(&bytes)).await {
            Ok(written) => sent += written?,
            Err(_) => return Ok(sent),
        }
        assert!(sent < 100_000, "more than the buffers hold");
    }
}

#[rel4::test]
async fn a_writer_waits_for_its_reader() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let sent = fill(&near).await?;
    let rest = async move { send(&near, sent..sent + 5000).await };
    assert_eq!(try_join(rest, receive(&far, 0)).await?.1, sent + 5000);
    Ok(())
}

#[rel4::test]
async fn a_reset_fails_a_waiting_writer_and_reader() -> Result<()> {
    let host = Host::start(builder()).await?;
    for unread_bytes_reset_too in [false, true] {
        let (near, far) = host.pair().await?;
        ping(&near, &far).await?;
        near.write_all(b"ab").await?;
        assert_eq!(far.read(&mut [0]).await, Ok(1));
        match unread_bytes_reset_too {
            true => drop(far),
            false => fill(&near).await.map(|_| far.abort())?,
        }
        assert_eq!(send(&near, 0..100_000).await, Err(Error::Reset));
        assert_eq!(near.read(&mut [0]).await, Err(Error::Reset));
        assert_eq!(near.flush().await, Err(Error::Reset));
    }
    host.sockets_come_back().await
}

#[rel4::test]
async fn a_port_without_a_listener_refuses() -> Result<()> {
    let host = Host::start(builder()).await?;
    let refused = TcpStream::connect(&host.network, local(9)).await;
    assert_eq!(refused.err(), Some(Error::Refused));
    host.sockets_come_back().await
}

#[rel4::test]
async fn dropped_reads_lose_nothing() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    rel4::spawn(async move { send(&near, 0..20_000).await });
    let (mut bytes, mut received, mut dropped) = ([0; 700], Vec::<u8>::new(), 0);
    loop {
        match far.read(&mut bytes).now_or_never().transpose()? {
            Some(0) => break,
            Some(count) => received.extend(&bytes[..count]),
            None => sleep(Duration::from_millis(1)).map(|()| dropped += 1).await,
        }
    }
    assert!(dropped > 0 && received == Vec::from_iter((0..20_000).map(pattern)));
    Ok(())
}

#[rel4::test]
async fn the_stack_retransmits_by_its_own_timer() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let (near, far) = host.pair().await?;
    host.network.impair(Impairment::NONE.loss(100)).await?;
    near.write_all(b"!").await?;
    while host.network.status().await?.dropped == 0 {}
    host.network.impair(Impairment::NONE).await?;
    assert_eq!(far.read(&mut [0; 2]).await, Ok(1));
    Ok(())
}

#[rel4::test]
async fn a_socket_that_is_always_ready_lets_other_tasks_run() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, _far) = host.pair().await?;
    let other = rel4::spawn(async {});
    for _ in 0..100 {
        near.write(b"!").await?;
    }
    assert!(other.is_finished());
    Ok(())
}

#[rel4::test]
async fn requests_allocate_nothing_and_share_doorbells() -> Result<()> {
    const PAIRS: usize = 16;
    const ROUNDS: usize = 50;
    let host = Host::start(builder()).await?;
    let pairs = try_join_all((0..PAIRS).map(|_| host.pair())).await?;
    let round = async || {
        for (near, _) in &pairs {
            near.write_all(b"!").await?;
        }
        for (_, far) in &pairs {
            assert_eq!(far.read(&mut [0; 2]).await, Ok(1));
        }
        Ok::<_, Error>(())
    };
    // Each socket's list of waiters gets its room.
    for (near, far) in &pairs {
        _ = (
            near.read(&mut [0]).now_or_never(),
            far.read(&mut [0]).now_or_never(),
        );
    }
    for _ in 0..ROUNDS {
        round().await?;
    }
    yield_now().await;
    let before = rel4::stats();
    for _ in 0..ROUNDS {
        round().await?;
    }
    let after = rel4::stats();
    // The channel's records may still grow to their bound.
    assert!(after.allocations - before.allocations < 8);
    assert!(after.doorbells - before.doorbells < (PAIRS * ROUNDS / 3) as u64);
    Ok(())
}

mod slow {
    use super::*;

    /// It has to outlast smoltcp's `TIME-WAIT` of 10 s, so it runs in one configuration.
    #[rel4::test]
    async fn time_ends_only_connections_whose_peers_are_gone() -> Result<()> {
        if Env::get().cores() != 1 || thread::backend() != Backend::Notify {
            rel4::testing::skip("runs on one core with notify");
            return Ok(());
        }
        let patience = Duration::from_secs(4);
        let host = Host::start(builder().timeout(patience).allow_impairment()).await?;
        let (silent, silent_far) = host.pair().await?;
        let (slow_reader, writer) = host.pair().await?;
        slow_reader.shutdown();
        assert_eq!(receive(&writer, 0).await, Ok(0));
        send(&writer, 0..10_000).await?;
        drop(writer);
        let (closer, lingerer) = host.pair().await?;
        drop(closer);

        sleep(Duration::from_secs(11)).await;
        ping(&silent, &silent_far).await?;
        assert_eq!(receive(&slow_reader, 0).await, Ok(10_000));
        assert_eq!(lingerer.write(b"late").await, Err(Error::Reset));

        host.network.impair(Impairment::NONE.loss(100)).await?;
        let unanswered = TcpStream::connect(&host.network, host.address()).await;
        assert_eq!(unanswered.err(), Some(Error::TimedOut));
        assert_eq!(silent.read(&mut [0]).await, Err(Error::TimedOut));
        drop((silent, silent_far, slow_reader, lingerer));
        host.sockets_come_back().await
    }
}
