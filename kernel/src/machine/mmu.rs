//! Address translation.
//!
//! A thread in VS-mode is confined by the G-stage. Each core has one Sv48x4 root, whose first
//! entry points at the thread's ordinary Sv39 root. The kernel's window there is out of reach,
//! because the G-stage honours only entries with the U bit.
#![allow(unsafe_code)]

use super::{csr, platform};
use crate::object::reference::Ref;
use crate::object::table::{Asid, Entry, EntryCell, KERNEL_ROOT, Space};
use core::arch::asm;
use rel4_sys::{MAX_CORES, PAGE_BITS};

const MODE_SHIFT: usize = 60;
pub(super) const SV39: usize = 8 << MODE_SHIFT;
const SV48X4: usize = 9 << MODE_SHIFT;
const ASID_SHIFT: usize = 44;

#[repr(C, align(16384))]
struct GuestRoot([EntryCell; 2048]);

static GUEST_ROOTS: [GuestRoot; MAX_CORES] =
    [const { GuestRoot([const { EntryCell::new() }; _]) }; _];

/// Whether the hardware tells all ASIDs apart.
pub(super) fn probe_asids() -> bool {
    let all = usize::from(Asid::MAX) << ASID_SHIFT;
    csr::SATP.set(all);
    csr::SATP.clear(all) & all == all
}

/// Points `hgatp` at this core's root, for good. False if the hardware lacks the mode.
pub(super) fn init_guest_root(core: usize) -> bool {
    let value = SV48X4 | Ref::to(&GUEST_ROOTS[core]).physical() >> PAGE_BITS;
    csr::HGATP.write(value);
    fence_guest();
    csr::HGATP.read() == value
}

/// Makes `space` the address space of ordinary threads.
#[inline]
pub fn load_host(space: Option<Space>) {
    let (root, asid) = match space {
        Some(space) if platform::has_asids() => (space.root, space.asid),
        Some(space) => (space.root, 0),
        None => (Ref::to(&KERNEL_ROOT), 0),
    };
    csr::SATP.write(SV39 | usize::from(asid) << ASID_SHIFT | root.physical() >> PAGE_BITS);
}

/// Makes `space` the address space of that core's threads in VS-mode, from its next fence on.
pub fn load_guest(core: usize, space: Option<Space>) {
    GUEST_ROOTS[core].0[0].set(space.map_or(Entry::INVALID, |space| Entry::table(space.root)));
}

#[inline]
pub fn fence_host() {
    // SAFETY: a fence changes no state.
    unsafe { asm!("sfence.vma", options(nostack)) };
}

pub fn fence_guest() {
    // SAFETY: a fence changes no state.
    unsafe {
        asm!(
            ".option push",
            ".option arch, +h",
            "hfence.gvma",
            ".option pop",
            options(nostack)
        )
    };
}

/// Drops what a thread in VS-mode cached through page tables of its own.
pub(super) fn fence_guest_tables() {
    // SAFETY: a fence changes no state.
    unsafe {
        asm!(
            ".option push",
            ".option arch, +h",
            "hfence.vvma",
            ".option pop",
            options(nostack)
        )
    };
}
