//! No process can take the sockets that others need.

use crate::{Host, builder, ping, worker};
use rel4::process;
use rel4_net::{MAX_SOCKETS, Result, SERVICE};

/// Whether a new process gets a connection.
async fn hoard(connections: usize) -> Result<bool> {
    let child = process::Builder::new("net-peer").uses(SERVICE).arg("hoard");
    Ok(child.arg(connections).start().await?.wait().await.success())
}

#[rel4::test]
async fn greedy_processes_leave_sockets_for_others() -> Result<()> {
    let host = Host::start(builder().sockets(64)).await?;
    let mut greedy = alloc::vec::Vec::new();
    for (name, share) in [("a", 64), ("b", 12), ("c", 4), ("d", 4)] {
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
        while hoard(MAX_SOCKETS).await? {}
        assert!(host.network.status().await?.sockets >= MAX_SOCKETS * 3 / 2 - 3);
        Ok(())
    }
}
