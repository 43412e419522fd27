//! Which streams give way when a process has its share of the stack's allowance.

use crate::bulk::{SMALL, STALLED, stall};
use crate::handoff::copy;
use crate::worker::WorkerClient;
use crate::{Host, builder, receive, send, worker};
use alloc::vec::Vec;
use rel4::process::Child;
use rel4::time::Duration;
use rel4_net::{DetachedStream, Error, Result, TcpStream, UdpSocket};

/// Hands the worker stalled streams until it has `most` or is refused one. Returns the peers of those it has.
async fn fill(host: &Host, worker: &WorkerClient, most: usize) -> Result<Vec<TcpStream>> {
    let mut peers = Vec::new();
    while peers.len() < most {
        let (near, far) = host.pair().await?;
        stall(&near, 0).await;
        let detached = near.detach().await?;
        if !worker.keep(copy(&detached)).await? {
            // Dropping the peer would free the refused stream's bytes, which may give the worker room.
            _ = far.detach().await?;
            break;
        }
        peers.push(far);
    }
    Ok(peers)
}

async fn fill_share(host: &Host, worker: &WorkerClient) -> Result<Vec<TcpStream>> {
    let peers = fill(host, worker, 100).await?;
    assert!(peers.len() < 100, "a process can take any amount");
    Ok(peers)
}

/// A stream with more unread bytes than a small pipe holds, and its peer.
async fn with_unread_bytes(host: &Host) -> Result<(DetachedStream, TcpStream)> {
    let ((near, far), mut bytes) = (host.pair().await?, [0; SMALL + 1]);
    // It gets a ring if its pipe is empty while the stack has more than fits.
    loop {
        send(&far, 0..4 * SMALL).await?;
        let mut left = 4 * SMALL;
        while left != 0 {
            match near.peek(&mut bytes).await? {
                count @ ..=SMALL => left -= near.read(&mut bytes[..count]).await?,
                _ => return Ok((near.detach().await?, far)),
            }
        }
    }
}

/// Has the worker drop its streams and end, and waits until the stack knows.
async fn end(host: &Host, (mut child, worker): (Child, WorkerClient)) -> Result<()> {
    let (open, peer) = host.pair().await?;
    assert!(worker.serve(open.detach().await?).await?);
    worker.drop_kept().await?;
    child.kill().await;
    assert_eq!(peer.read(&mut [0]).await, Err(Error::Reset));
    Ok(())
}

/// Reads from each peer, and returns how many were reset. The others must get every byte.
async fn count_lost(peers: &[TcpStream]) -> usize {
    let mut lost = 0;
    for peer in peers {
        match receive(peer, 0).await {
            Err(Error::Reset) => lost += 1,
            received => assert_eq!(received, Ok(STALLED)),
        }
    }
    lost
}

/// The status leaves overdue streams out.
async fn count_sockets(host: &Host) -> Result<usize> {
    Ok(host.network.status().await?.sockets)
}

#[rel4::test]
async fn an_ended_process_gets_the_room_of_those_that_ended_before() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (first, second, last) = (worker("a").await?, worker("b").await?, worker("c").await?);
    // The oldest sockets are not those that are left first.
    let seconds = fill(&host, &second.1, 2).await?;
    let firsts = fill_share(&host, &first.1).await?;
    // Its bytes are still in its window when it ends.
    let (near, far) = host.pair().await?;
    last.1.write_and_keep(near.detach().await?, STALLED).await?;
    let others = count_sockets(&host).await? - firsts.len() - seconds.len() - 1;
    for process in [first, second, last] {
        end(&host, process).await?;
    }
    host.wait_for_sockets(others).await?;
    // The sweep that moves an overdue stream comes after the visit that finds it so.
    let (witness, _its_peer) = host.pair().await?;
    witness.set_timeout(Duration::from_secs(1))?;
    stall(&witness, 0).await;
    drop(witness);
    host.wait_for_sockets(others + 1).await?;

    assert_eq!(receive(&far, 0).await, Ok(STALLED));
    assert_eq!(count_lost(&seconds).await, 0);
    assert!(count_lost(&firsts).await < firsts.len() / 4);
    Ok(())
}

#[rel4::test]
async fn overdue_streams_give_way_to_one_that_their_process_attaches() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (_child, worker) = worker("a").await?;
    let (unread, _its_peer) = with_unread_bytes(&host).await?;
    let peers = fill_share(&host, &worker).await?;
    assert!(!worker.keep(copy(&unread)).await?);

    let others = count_sockets(&host).await? - peers.len();
    worker.drop_kept().await?;
    host.wait_for_sockets(others).await?;
    assert!(worker.keep(unread).await?);
    assert!((1..peers.len() / 4).contains(&count_lost(&peers).await));
    Ok(())
}

#[rel4::test]
async fn the_streams_of_ended_processes_give_way_to_one_that_is_attached() -> Result<()> {
    let host = Host::start(builder()).await?;
    let ((_child, taker), other) = (worker("a").await?, worker("b").await?);
    let (unread, _its_peer) = with_unread_bytes(&host).await?;
    let kept = fill(&host, &taker, 42).await?;
    let left = fill_share(&host, &other.1).await?;
    assert!(!taker.keep(copy(&unread)).await?);

    end(&host, other).await?;
    assert!(taker.keep(unread).await?);
    assert!((1..left.len()).contains(&count_lost(&left).await));
    taker.drop_kept().await?;
    assert_eq!(count_lost(&kept).await, 0);
    Ok(())
}

#[rel4::test]
async fn a_stream_that_waits_to_be_attached_does_not_give_way_to_another() -> Result<()> {
    let host = Host::start(builder()).await?;
    let ((_child, taker), other) = (worker("a").await?, worker("b").await?);
    let (unread, _its_peer) = with_unread_bytes(&host).await?;
    let _kept = fill(&host, &taker, 42).await?;
    let (near, far) = host.pair().await?;
    let waiting = other.1.stall(near.detach().await?, STALLED).await?;
    let _left = fill_share(&host, &other.1).await?;
    assert!(!taker.keep(copy(&unread)).await?);

    end(&host, other).await?;
    assert!(taker.keep(unread).await?);
    drop(waiting.attach(&host.network).await?);
    assert_eq!(receive(&far, 0).await, Ok(STALLED));
    Ok(())
}

#[rel4::test]
async fn no_stream_gives_way_to_one_whose_process_can_have_no_more_sockets() -> Result<()> {
    let host = Host::start(builder()).await?;
    let ((_child, taker), other) = (worker("a").await?, worker("b").await?);
    let (unread, _its_peer) = with_unread_bytes(&host).await?;
    let _kept = fill(&host, &taker, 42).await?;
    let left = fill_share(&host, &other.1).await?;
    assert!(!taker.keep(copy(&unread)).await?);
    taker.take_all(1).await?;
    // These keep the taker over its share, whatever the other process leaves.
    let mut sockets = Vec::new();
    for _ in 0..left.len() + 8 {
        sockets.push(UdpSocket::bind(&host.network, 0).await?);
    }

    end(&host, other).await?;
    assert!(!taker.keep(unread).await?);
    assert_eq!(count_lost(&left).await, 0);
    Ok(())
}
