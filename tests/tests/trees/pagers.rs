//! A parent that changes its child's memory, and takes its faults.

use crate::gives_all_back;
use futures_util::TryStreamExt;
use rel4::Result;
use rel4_tests::trees::{paging, parent, peer, succeeds};

#[rel4::test]
async fn a_program_without_the_sdk_is_paged_and_its_syscall_is_a_fault() -> Result<()> {
    gives_all_back(paging::a_bare_program).await
}

#[rel4::test]
async fn each_thread_gets_its_copy_on_write() -> Result<()> {
    gives_all_back(paging::copy_on_write).await
}

#[rel4::test]
async fn a_fault_that_is_not_resumed_ends_the_child() -> Result<()> {
    paging::giving_up().await
}

#[rel4::test]
async fn memory_is_built_before_the_start() -> Result<()> {
    gives_all_back(paging::building).await
}

#[rel4::test]
async fn a_bad_address_gets_an_error_that_says_why() -> Result<()> {
    gives_all_back(paging::bad_addresses).await
}

#[rel4::test]
async fn a_child_can_be_a_pager_too() -> Result<()> {
    succeeds(parent("pager", 2)).await
}

#[rel4::test]
async fn a_child_cannot_end_the_stream_of_its_faults() -> Result<()> {
    let mut prepared = peer("forge-badge").load().await?;
    let mut faults = prepared.faults().await?;
    let _child = prepared.start()?;
    assert!(faults.try_next().await?.is_some());
    Ok(())
}
