//! Address translation.
//!
//! A thread in VS-mode is confined by the G-stage. Each core has one Sv48x4 root, whose first
//! entry points at the thread's ordinary Sv39 root. The kernel's window there is out of reach,
//! because the G-stage honours only entries with the U bit.
#![allow(unsafe_code)]

use super::paging::{
    ASID_SHIFT, Asid, Entry, EntryCell, KERNEL_ROOT, MODE_SHIFT, Translation, physical,
};
use super::{csr, platform};
use core::arch::asm;
use rel4_sys::{MAX_CORES, PAGE_BITS};

pub use platform::has_asids;

const SV48X4: usize = 9 << MODE_SHIFT;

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
    let value = SV48X4 | physical((&raw const GUEST_ROOTS[core]).addr()) >> PAGE_BITS;
    csr::HGATP.write(value);
    fence_guest();
    csr::HGATP.read() == value
}

/// Makes `space` the address space of ordinary threads.
#[inline]
pub fn load_host(space: Option<Translation>) {
    load_tagged(match space {
        Some(space) if has_asids() => space,
        // SAFETY: the root is that of `space`, and is loaded in its place.
        Some(space) => unsafe { Translation::new(space.root(), 0) },
        // SAFETY: the kernel's root is a static.
        None => unsafe { Translation::new(physical((&raw const KERNEL_ROOT).addr()), 0) },
    });
}

/// Like [`load_host`], on hardware that is known to have ASIDs.
#[inline(always)]
pub fn load_tagged(space: Translation) {
    csr::SATP.write(space.0.get());
}

/// Makes `space` the address space of that core's threads in VS-mode, from its next fence on.
pub fn load_guest(core: usize, space: Option<Translation>) {
    // SAFETY: whoever made the `Translation` guarantees its root table while a core has it loaded.
    let entry = space.map(|space| unsafe { Entry::table(space.root()) });
    GUEST_ROOTS[core].0[0].set(entry.unwrap_or(Entry::INVALID));
}

/// Whether the thread in VS-mode has page tables of its own.
pub fn guest_translates() -> bool {
    csr::VSATP.read() != 0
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
