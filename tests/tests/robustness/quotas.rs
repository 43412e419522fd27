//! Children that take all the channels they can leave enough for the root, and for the next child.

use crate::support::{Flag, leaks_nothing, peer, succeeds, until};
use alloc::vec::Vec;
use core::hint::black_box;
use rel4::cap::Rights;
use rel4::memory::{self, Slot};
use rel4::{Result, thread};

/// Has `hogs` children connect until they are refused, to a server with buffers of this size.
async fn crowd(hogs: usize, buffer_bytes: usize) -> Result<()> {
    let server = peer("echo").arg(256).arg(buffer_bytes).serves("echo");
    let mut children = alloc::vec![server.memory(32 << 20).start().await?];
    let ready = Flag::new().await?;
    for _ in 0..hogs {
        let hog = peer("hog")
            .uses("echo")
            .grant("ready", ready.badged, Rights::WRITE);
        children.push(hog.start().await?);
        until(|| ready.take()).await;
    }

    black_box(alloc::vec![1u8; 1 << 20]);
    memory::map(1 << 20).await?.fill(1);
    Result::<Vec<_>>::from_iter((0..100).map(|_| Slot::new()))?;
    for _ in 0..4 {
        assert_eq!(thread::Builder::new().spawn(async || 7).await?.await, 7);
    }
    succeeds(peer("call").uses("echo").memory(2 << 20)).await?;
    let large = peer("large-channel").serves("own").uses("own");
    succeeds(large.memory(2 << 20)).await?;

    for child in &mut children {
        child.kill().await;
    }
    Ok(())
}

#[rel4::test]
async fn hogs_leave_enough_of_a_small_memory_and_all_comes_back() -> Result<()> {
    let mut ballast = Vec::new();
    while memory::usage().free_memory > 132 << 20 {
        ballast.push(memory::allocate_untyped(22).await?);
    }
    leaks_nothing(async || crowd(3, 256 << 10).await).await
}

mod slow {
    use super::*;

    #[rel4::test]
    async fn hogs_with_the_most_channels() -> Result<()> {
        leaks_nothing(async || crowd(3, 64 << 10).await).await
    }

    #[rel4::test]
    async fn hogs_with_the_most_channel_memory() -> Result<()> {
        leaks_nothing(async || crowd(6, 512 << 10).await).await
    }
}
