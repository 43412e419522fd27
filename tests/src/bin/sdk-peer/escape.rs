//! A thread in VS-mode tries its supervisor's registers on memory that is not its process's.
#![allow(unsafe_code)]

use crate::faults::read;
use core::arch::asm;
use rel4::Result;
use rel4::memory::{self, PAGE_SIZE};
use rel4_sys::hardware::csr::{HGATP, SV39};
use rel4_tests::sdk::{SCRATCH, WINDOW};

/// `sstatus`: user pages and executable pages are readable.
const SUM_AND_MXR: usize = 3 << 18;
const GIGABYTE: usize = 1 << 30;

/// With `satp` at Bare, a supervisor's addresses are physical.
pub fn read_untranslated(address: usize) -> Result<()> {
    // SAFETY: this changes no translation of the process's own.
    unsafe { asm!("csrs sstatus, {}", in(reg) SUM_AND_MXR) };
    read(address);
    Ok(())
}

/// Reads through a page table that leaves the process's memory where it is, and maps [`WINDOW`] to
/// the gigabyte around `target`.
pub async fn read_translated(target: usize) -> Result<()> {
    let leaf = |address: usize| (address / GIGABYTE) << 28 | 0xcf;
    let mut table = memory::map(PAGE_SIZE).await?;
    for (index, entry) in table.chunks_mut(size_of::<usize>()).enumerate() {
        let is_own = index < 256;
        entry.copy_from_slice(&leaf(if is_own { index * GIGABYTE } else { target }).to_le_bytes());
    }
    let mut own = memory::map_range(SCRATCH, PAGE_SIZE).await?;
    own[0] = 42;
    let satp = SV39 | (table.address() / PAGE_SIZE);
    // SAFETY: the table maps each of the process's addresses to itself.
    unsafe { asm!("csrs sstatus, {}", "csrw satp, {}", in(reg) SUM_AND_MXR, in(reg) satp) };
    let value = read(WINDOW + target % GIGABYTE);
    // SAFETY: as above.
    unsafe { asm!("csrw satp, zero") };
    assert_eq!(value, 42);
    Ok(())
}

pub fn write_hypervisor_register() -> Result<()> {
    // SAFETY: the write to `hgatp` faults, which ends the process.
    unsafe { asm!("csrw {}, zero", const HGATP) };
    Ok(())
}
