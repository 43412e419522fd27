//! Page tables, made as they are needed.

use super::{Owned, allocate_for_sdk};
use crate::base::task::consume_budget;
use crate::cap::leaf_tables::{self, SPAN};
use crate::cap::{OWN_VSPACE, PageTable, VSpace};
use crate::sync::Completion;
use crate::syscall::blocking;
use crate::{Error, Result};
use core::ops::Range;
use rel4_sys::USER_TOP;
use rel4_sys::error::KernelError;

/// Makes the page tables for frames in these addresses of this process. They stay for good.
///
/// Each aligned 2 MiB that the range covers can then take frames of 4 KiB or one large frame,
/// whichever is mapped there first. Call this again to have small frames where a large one has been.
pub async fn map_tables(address: usize, length: usize) -> Result<()> {
    // Its syscalls trap, but it is no more `Send` than the other futures that make some.
    let _not_send = Completion::new(());
    let made = make_tables(address, length, false).await;
    consume_budget().await;
    made
}

/// Like [`map_tables`], for 4 KiB frames only.
pub(super) async fn map_small_tables(address: usize, length: usize) -> Result<()> {
    make_tables(address, length, true).await
}

async fn make_tables(address: usize, length: usize, only_small: bool) -> Result<()> {
    let end = address.checked_add(length).filter(|&end| end <= USER_TOP);
    let end = end.ok_or(Error::InvalidInput("the addresses lie above user space"))?;
    for (number, span) in spans(address..end).enumerate() {
        if number != 0 {
            consume_budget().await;
        }
        let is_covered = address <= span && span + SPAN <= end;
        leaf_tables::ensure(span, only_small || !is_covered, || {
            let mut last = None;
            let keep = |table: Owned<PageTable>| last = Some(table.leak());
            // SAFETY: the tables are kept for good.
            unsafe { complete_tables(OWN_VSPACE, span..span + 1, keep) }?;
            Ok(last)
        })?;
    }
    Ok(())
}

/// Makes the missing tables for `addresses` in any address space, and hands each one to `keep`.
///
/// It traps: a future that was dropped half way would take away a table that another task has found
/// in place.
///
/// # Safety
/// If the address space is this process's, `keep` keeps the tables for good.
pub unsafe fn complete_tables(
    vspace: VSpace,
    addresses: Range<usize>,
    mut keep: impl FnMut(Owned<PageTable>),
) -> Result<()> {
    blocking(async {
        for span in spans(addresses) {
            loop {
                let table = allocate_for_sdk::<PageTable>().await?;
                // SAFETY: the caller keeps the tables of this process for good.
                match unsafe { table.page_table_map_blocking(vspace, span) } {
                    Ok(()) => keep(table),
                    Err(Error::Kernel(KernelError::DeleteFirst)) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    })
}

fn spans(addresses: Range<usize>) -> impl Iterator<Item = usize> {
    (addresses.start / SPAN * SPAN..addresses.end).step_by(SPAN)
}
