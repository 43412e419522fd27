//! Making this core's hardware translate for a thread.

use super::{VSpace, space_of};
use crate::arch::mmu;
use crate::arch::paging::Translation;
use crate::object::reference::Ref;
use crate::object::table::Space;
use crate::object::thread::Thread;
use rel4_sys::extension::Counter;
use rel4_sys::fault::Access;

/// Enters the current thread's address space, if this core has checked it and nothing has changed
/// since. Otherwise returns false.
#[inline(always)]
pub fn try_enter(k: &impl VSpace, thread: Ref<Thread>) -> bool {
    if thread.space.epoch.get() != k.tlb().epoch() {
        return false;
    }
    // Without ASIDs every load starts an epoch, so this finds the space loaded.
    if let Some(space) = k.tlb().enter_checked(thread.space.translation.get()) {
        k.count(Counter::TlbChanges, 1);
        mmu::load_tagged(space);
    }
    true
}

/// Enters it after [`try_enter`] has failed.
#[inline(never)]
pub fn check_and_enter(k: &impl VSpace, thread: Ref<Thread>) {
    let space = space_of(k, thread.vspace().cap()).map(Space::translation);
    if thread.file().is_some() {
        return enter_guest(k, space);
    }
    let steps = k.tlb().enter_host(space, mmu::has_asids());
    k.count(Counter::TlbChanges, (steps.load || steps.fence).into());
    if steps.load {
        mmu::load_host(space);
    }
    if steps.fence {
        mmu::fence_host();
    }
    if space.is_some() {
        thread.space.epoch.set(k.tlb().epoch());
        thread.space.translation.set(space);
    }
}

#[inline]
fn enter_guest(k: &impl VSpace, space: Option<Translation>) {
    let steps = k.tlb().enter_guest(space);
    k.count(Counter::TlbChanges, steps.fence.into());
    if steps.load {
        mmu::load_guest(k.index(), space);
    }
    if steps.fence {
        mmu::fence_guest();
    }
}

/// Leaves this core with no address space, and with nothing cached of those that it had.
pub fn unload(k: &impl VSpace) {
    if k.tlb().host().is_some() {
        k.tlb().enter_host(None, true);
        mmu::load_host(None);
        fence_host(k);
    }
    if k.tlb().guest().is_some() {
        enter_guest(k, None);
    }
}

/// Drops what this core has cached of the address spaces that it has loaded.
pub(super) fn fence(k: &impl VSpace) {
    if k.tlb().host().is_some() {
        fence_host(k);
    }
    enter_guest(k, k.tlb().guest());
}

fn fence_host(k: &impl VSpace) {
    k.tlb().host_fenced();
    k.count(Counter::TlbChanges, 1);
    mmu::fence_host();
}

/// After a page fault, fences and returns true if the page table allows the access by now.
pub fn is_spurious_fault(
    k: &impl VSpace,
    thread: Ref<Thread>,
    address: usize,
    access: Access,
) -> bool {
    let space = space_of(k, thread.vspace().cap());
    if !space.is_some_and(|space| space.root.allows(address, access)) {
        return false;
    }
    k.count(Counter::TlbChanges, 1);
    if thread.file().is_none() {
        mmu::fence_host();
        return true;
    }
    mmu::fence_guest();
    // With page tables of its own, the thread's address says nothing about ours.
    !mmu::guest_translates()
}
