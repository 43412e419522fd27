//! Page tables, made as they are needed.
#![allow(unsafe_code)]

use super::{Owned, SDK_BASE, allocate_for_sdk};
use crate::cap::{OWN_VSPACE, ObjectType, PageTable, VSpace};
use crate::lock::Lock;
use crate::{Error, Result};
use alloc::collections::BTreeSet;
use core::ops::Range;
use rel4_sys::USER_TOP;
use rel4_sys::error::KernelError;

/// The addresses that one last-level table covers.
const SPAN: usize = 1 << ObjectType::MegaPage.size_bits(0);

/// The spans of this address space that are known to have their tables.
pub(super) static COMPLETE: Lock<BTreeSet<usize>> = Lock::new(BTreeSet::new());

/// Makes the page tables for 4 KiB frames in these addresses of this process. They stay for good.
pub async fn map_tables(address: usize, length: usize) -> Result<()> {
    let end = address.checked_add(length).filter(|&end| end <= USER_TOP);
    let end = end.ok_or(Error::InvalidInput("the addresses lie above user space"))?;
    for span in spans(address..end) {
        if !COMPLETE.with(|complete| complete.contains(&span)) {
            let mut made_any = false;
            complete_tables(OWN_VSPACE, span..span + 1, |table| {
                table.leak();
                made_any = true;
            })
            .await?;
            // What was in place already may be the program's large frame or table, which can go.
            if made_any || span >= SDK_BASE {
                COMPLETE.with(|complete| complete.insert(span));
            }
        }
    }
    Ok(())
}

/// Makes the missing tables for `addresses` in any address space, and hands each one to `keep`.
pub async fn complete_tables(
    vspace: VSpace,
    addresses: Range<usize>,
    mut keep: impl FnMut(Owned<PageTable>),
) -> Result<()> {
    for span in spans(addresses) {
        loop {
            let table = allocate_for_sdk::<PageTable>().await?;
            // By trap: were the future dropped in between, it would take away a table that another
            // task has found in place.
            // SAFETY: callers keep the tables of this process for good.
            match unsafe { table.page_table_map_blocking(vspace, span) } {
                Ok(()) => keep(table),
                Err(Error::Kernel(KernelError::DeleteFirst)) => break,
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

fn spans(addresses: Range<usize>) -> impl Iterator<Item = usize> {
    (addresses.start / SPAN * SPAN..addresses.end).step_by(SPAN)
}
