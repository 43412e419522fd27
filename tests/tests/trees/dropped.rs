//! A pager's futures, dropped before they are done.

use crate::gives_all_back;
use core::pin::pin;
use futures_util::{FutureExt, TryStreamExt};
use rel4::memory::{Page, Protection};
use rel4::process::ExitStatus;
use rel4::task::{consume_budget, yield_now};
use rel4::{Error, Result};
use rel4_tests::trees::{UNMAPPED, peer};

/// Drops `future` after this many polls. The task has no budget left for any of them, so the future
/// waits wherever it can.
async fn poll_then_drop<T>(polls: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..polls {
        yield_now().await;
        while consume_budget().now_or_never().is_some() {}
        if let Some(output) = future.as_mut().now_or_never() {
            return Some(output);
        }
    }
    None
}

/// Drops one future after each number of polls, until one is done.
async fn drop_at_each_wait<T>(mut operation: impl AsyncFnMut() -> T) -> T {
    for polls in 1.. {
        if let Some(output) = poll_then_drop(polls, operation()).await {
            assert!(polls > 1, "none was dropped");
            return output;
        }
    }
    unreachable!()
}

#[rel4::test]
async fn a_dropped_request_for_faults_leaves_no_pager() -> Result<()> {
    gives_all_back(async || {
        let mut prepared = peer("read").load().await?;
        let mut faults = drop_at_each_wait(async || prepared.faults().await).await?;
        let _child = prepared.start()?;
        assert!(faults.try_next().await?.is_some());

        let mut prepared = peer("read").load().await?;
        assert!(poll_then_drop(2, prepared.faults()).await.is_none());
        let status = prepared.start()?.wait().await;
        assert!(matches!(status, ExitStatus::Faulted(_)));
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_page_that_was_being_made_is_freed() -> Result<()> {
    gives_all_back(async || {
        let page = drop_at_each_wait(Page::new).await?;
        (drop_at_each_wait(async || page.duplicate().await).await).map(drop)
    })
    .await
}

#[rel4::test]
async fn a_dropped_change_to_an_address_space_has_not_begun() -> Result<()> {
    let prepared = peer("idle").load().await?;
    let (space, page, other) = (
        prepared.address_space(),
        Page::new().await?,
        Page::new().await?,
    );
    space.map(UNMAPPED, &page, Protection::Read).await?;
    let mut byte = [7];
    for outcome in [
        poll_then_drop(1, space.map(UNMAPPED, &other, Protection::Read)).await,
        poll_then_drop(1, space.protect(UNMAPPED, Protection::ReadWrite)).await,
        poll_then_drop(1, space.unmap(UNMAPPED)).await,
        poll_then_drop(1, space.write(UNMAPPED, &[1])).await,
        poll_then_drop(1, space.read(UNMAPPED, &mut byte)).await,
    ] {
        assert_eq!(outcome, None);
    }
    assert_eq!(space.page(UNMAPPED), Some((page, Protection::Read)));
    assert_eq!(byte, [7]);
    space.read(UNMAPPED, &mut byte).await?;
    assert_eq!(byte, [0]);

    // Each has only that one wait.
    let map = space.map(UNMAPPED, &other, Protection::Read);
    assert_eq!(poll_then_drop(2, map).await, Some(Ok(())));
    let protect = space.protect(UNMAPPED, Protection::ReadWrite);
    assert_eq!(poll_then_drop(2, protect).await, Some(Ok(())));
    assert_eq!(poll_then_drop(2, space.unmap(UNMAPPED)).await, Some(Ok(())));
    Ok(())
}

#[rel4::test]
async fn a_copy_of_no_bytes_draws_on_the_budget_and_sees_the_childs_end() -> Result<()> {
    let prepared = peer("idle").load().await?;
    let space = prepared.address_space();
    drop_at_each_wait(async || space.read(UNMAPPED, &mut []).await).await?;
    drop(prepared);
    assert_eq!(space.write(UNMAPPED, &[]).await, Err(Error::Disconnected));
    Ok(())
}
