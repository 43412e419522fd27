//! Taking a translation away from a core that is using it.

use crate::bare::{Bare, LOW, last_core};
use crate::progress::Progress;
use rel4::cap::{Capability, Frame, PageTable, Rights};
use rel4::device::Mmio;
use rel4::memory::{self, Slot, allocate};
use rel4::{Env, Result};
use rel4_sys::fault::{Access, Fault};

const ADDRESS: usize = 0x2000_0000;

/// Has a thread write to a page without pause, and checks that its last write comes before the end
/// of `take_away`, which gets the capabilities that map the page and its table.
async fn check(take_away: impl AsyncFn(Frame, PageTable) -> Result<()>) -> Result<()> {
    let vspace = Env::get().vspace();
    // The level above the test's own table.
    memory::map_tables(ADDRESS / 2, 1).await?;
    for _ in 0..4 {
        let (frame, table) = (allocate::<Frame>().await?, allocate::<PageTable>().await?);
        let (view, copy) = (
            Mmio::map(*frame).await?,
            Slot::copy(*frame, Rights::all()).await?,
        );
        let mapped: Frame = copy.get().expect("it was just copied");
        // SAFETY: only this test uses these addresses.
        unsafe { table.page_table_map(vspace, ADDRESS).await? };
        mapped.page_map(vspace, ADDRESS, Rights::READ_WRITE).await?;

        let writes = Progress::default();
        let writer = Bare::start(last_core(), LOW, |_| {
            loop {
                // SAFETY: there is no reference into the page. A write reaches it or faults.
                unsafe { (ADDRESS as *mut u32).write_volatile(writes.get() as u32) };
                writes.step();
            }
        })
        .await?;
        writes.advances().await;
        take_away(mapped, *table).await?;
        let last = view.read(0);

        let fault = writer.fault();
        let is_expected = matches!(
            fault,
            Some(Fault::Memory {
                address: ADDRESS,
                access: Access::Store,
                ..
            })
        );
        assert!(is_expected, "{fault:?}");
        assert_eq!(view.read(0), last, "a write came late");
    }
    Ok(())
}

#[rel4::test]
async fn unmapping_by_trap() -> Result<()> {
    // SAFETY: there is no reference into the page.
    check(async |frame, _| unsafe { frame.page_unmap_blocking() }).await
}

#[rel4::test]
async fn unmapping_in_a_batch() -> Result<()> {
    check(async |frame, _| {
        // SAFETY: there is no reference into the page.
        let unmaps = (0..32).map(|_| unsafe { frame.page_unmap() });
        futures_util::future::try_join_all(unmaps).await.map(drop)
    })
    .await
}

#[rel4::test]
async fn making_the_page_read_only(env: Env) -> Result<()> {
    check(async |frame, _| frame.page_map_blocking(env.vspace(), ADDRESS, Rights::READ)).await
}

#[rel4::test]
async fn deleting_the_frame() -> Result<()> {
    // SAFETY: there is no reference into the page.
    check(async |frame, _| unsafe { frame.path().cnode_delete_blocking() }).await
}

#[rel4::test]
async fn unmapping_the_table() -> Result<()> {
    // SAFETY: the page is all that lies under the table.
    check(async |_, table| unsafe { table.page_table_unmap_blocking() }).await
}
