//! Changing an address space that an idle core still has loaded.
//!
//! Such a core may walk the tables at any time, so it must fence before a removed one is used again.
//! A stale page harms nobody until a thread runs there.

use crate::bare::{Bare, LOW, Own};
use crate::progress::other_core;
use crate::space::Space;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use futures_util::future::{try_join, try_join_all};
use rel4::Result;
use rel4::cap::{Capability, UserContext};
use rel4_sys::extension::Counter;

async fn tlb_changes(core: usize) -> Result<usize> {
    let count = AtomicUsize::new(0);
    let read = |own: &Own| count.store(own.counter_of(core, Counter::TlbChanges), SeqCst);
    Bare::start(0, LOW, read).await?.join();
    Ok(count.into_inner())
}

/// Checks whether the idle core has fenced by the end of `change`.
async fn check(fences: bool, change: impl AsyncFn(&Space) -> Result<()>) -> Result<()> {
    let Some(core) = other_core() else {
        return Ok(());
    };
    let space = Space::new(&[]).await?;
    let thread = Bare::new(core, LOW, |_| ()).await?;
    // SAFETY: its first instruction is zero, which is illegal.
    unsafe { space.run(&thread, UserContext::default()).await? };
    thread.fault();
    let before = tlb_changes(core).await?;
    change(&space).await?;
    let changes = tlb_changes(core).await? - before;
    assert_eq!(changes != 0, fences, "the core fenced {changes} times");
    Ok(())
}

#[rel4::test]
async fn unmapping_a_table_makes_it_fence() -> Result<()> {
    // SAFETY: the address space holds none of this program's memory.
    check(true, async |space| unsafe {
        space.tables[0].page_table_unmap_blocking()
    })
    .await
}

#[rel4::test]
async fn deleting_a_table_makes_it_fence() -> Result<()> {
    // SAFETY: the address space holds none of this program's memory.
    check(true, async |space| unsafe {
        space.tables[1].path().cnode_delete_blocking()
    })
    .await
}

/// They share one shootdown, which begins as one that leaves the core alone.
#[rel4::test]
async fn a_table_after_a_page_in_one_batch_makes_it_fence() -> Result<()> {
    check(true, async |space| {
        // SAFETY: the address space holds none of this program's memory.
        let (pages, table) = unsafe {
            let pages = (0..32).map(|_| space.data.page_unmap());
            (try_join_all(pages), space.tables[1].page_table_unmap())
        };
        try_join(pages, table).await.map(drop)
    })
    .await
}

#[rel4::test]
async fn unmapping_a_page_leaves_it_alone() -> Result<()> {
    // SAFETY: the address space holds none of this program's memory.
    check(false, async |space| unsafe {
        space.data.page_unmap_blocking()
    })
    .await
}
