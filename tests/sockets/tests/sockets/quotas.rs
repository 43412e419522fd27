//! No process can take the sockets that others need.

use crate::{Host, builder, local, ping, worker};
use futures_util::future::join;
use rel4::process;
use rel4_net::{
    DetachedStream, Error, MAX_SOCKETS, Result, SERVICE, TcpListener, TcpStream, UdpSocket,
};

/// Whether a new process gets a connection.
async fn hoard(connections: usize) -> Result<bool> {
    let child = process::Builder::new("net-peer").uses(SERVICE).arg("hoard");
    Ok(child.arg(connections).start().await?.wait().await.success())
}

#[rel4::test]
async fn greedy_processes_leave_sockets_for_others() -> Result<()> {
    let host = Host::start(builder()).await?;
    let mut greedy = alloc::vec::Vec::new();
    for (name, share) in [("a", 512), ("b", 102), ("c", 20), ("d", 4), ("e", 4)] {
        let (child, worker) = worker(name).await?;
        assert_eq!(worker.take_all(3).await?, share);
        greedy.push((child, worker));
    }
    assert!(hoard(1).await?);
    let (near, far) = host.pair().await?;
    ping(&near, &far).await?;

    // A stream counts against its taker, and stays to be taken if that has no room.
    let detached = far.detach().await?;
    assert!(!greedy[0].1.serve(crate::handoff::copy(&detached)).await?);
    ping(&near, &detached.attach(&host.network).await?).await
}

/// A connection whose far end a process has detached before it ended.
async fn left_behind(host: &Host, name: &str) -> Result<(TcpStream, DetachedStream)> {
    let (mut child, worker) = worker(name).await?;
    let before = host.network.status().await?.sockets;
    let listener = TcpListener::bind(&host.network, 0).await?;
    let (shared, address) = (listener.share().await?, local(listener.port()));
    let (far, near) = join(worker.accept(shared), async {
        host.wait_for_sockets(before + 2).await?;
        drop(listener);
        TcpStream::connect(&host.network, address).await
    })
    .await;
    child.kill().await;
    host.wait_for_sockets(before + 2).await?;
    Ok((near?, far?))
}

#[rel4::test]
async fn the_streams_of_departed_processes_give_way_oldest_first() -> Result<()> {
    let host = Host::start(builder().sockets(6)).await?;
    let (reset, oldest) = left_behind(&host, "a").await?;
    let (near, newest) = left_behind(&host, "b").await?;
    let bind = || UdpSocket::bind(&host.network, 0);
    let _sockets = (bind().await?, bind().await?);
    let gone = oldest.attach(&host.network).await;
    assert!(matches!(gone, Err(Error::System(rel4::Error::NotFound(_)))));
    reset.write_all(b"!").await?;
    assert_eq!(reset.read(&mut [0]).await, Err(Error::Reset));
    let far = newest.attach(&host.network).await?;
    ping(&near, &far).await?;

    // A limit that is set counts for all processes together.
    let (_child, other) = worker("c").await?;
    assert_eq!(other.take_all(1).await?, 0);
    Ok(())
}

mod slow {
    use super::*;

    /// A detached stream takes the most memory.
    #[rel4::test]
    async fn the_stack_has_memory_for_the_sockets_of_all_processes() -> Result<()> {
        if rel4::Env::get().cores() != 1 {
            rel4::testing::skip("runs on one core");
            return Ok(());
        }
        let timeout = rel4::time::Duration::from_secs(3600);
        let host = Host::start(builder().timeout(timeout)).await?;
        assert!(hoard(MAX_SOCKETS).await?);
        host.wait_for_sockets(MAX_SOCKETS - 1).await?;
        assert!(hoard(50).await?);
        // These fill the reserve, and the last ones get in only because older streams give way.
        for _ in 0..82 {
            assert!(hoard(1).await?);
        }
        assert!(host.network.status().await?.sockets >= MAX_SOCKETS * 3 / 2 - 3);
        let (_child, worker) = worker("a").await?;
        assert_eq!(worker.take_all(1).await?, MAX_SOCKETS);
        Ok(())
    }
}
