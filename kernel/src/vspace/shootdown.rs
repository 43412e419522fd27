//! Taking translations away from all cores.
//!
//! A removed frame matters only to a core that runs a thread in that space, so an idle core is left
//! alone. A removed table matters to every core that has the space loaded: its hardware may walk
//! the table at any time, even while it idles, and the memory is about to hold something else.

use super::{VSpace, loading};
use crate::arch::paging::{Asid, Translation};
use crate::bits::set_bits;
use crate::smp::{self, RemoteCall};
use core::cell::Cell;
use rel4_sys::extension::Counter;

/// The changes to page tables that other cores have yet to hear of.
pub struct Shootdown {
    /// The ASID invalidated last, which a run of unmaps need not invalidate again.
    asid: Cell<Option<Asid>>,
    /// The cores that may be running in a changed address space.
    running: Cell<u8>,
    /// The cores that have loaded an address space from which a table was removed.
    walking: Cell<u8>,
    /// Whether some core has a fence to do that it had not before.
    counts: Cell<bool>,
}

impl Shootdown {
    pub const fn new() -> Self {
        Self {
            asid: Cell::new(None),
            running: Cell::new(0),
            walking: Cell::new(0),
            counts: Cell::new(false),
        }
    }
}

/// Notes that a translation was removed or changed. [`finish_shootdown`] must follow before the
/// lock is released or any memory is reused.
#[inline]
pub fn invalidate(k: &impl VSpace, asid: Asid) {
    if k.spaces().shootdown.asid.get() != Some(asid) {
        mark_stale(k, asid);
    }
}

/// Notes, after [`invalidate`], that the entry which went led to a table.
pub(super) fn table_removed(k: &impl VSpace, asid: Asid) {
    let walking = cores_that_loaded(k, |loaded| loaded == asid);
    k.spaces().shootdown.walking.update(|cores| cores | walking);
}

/// Makes every core let go of these roots at once. Even an idle one runs the kernel through its root.
pub(super) fn spaces_ended(k: &impl VSpace, has_ended: impl Fn(Asid) -> bool) {
    for core in set_bits(cores_that_loaded(k, has_ended).into()) {
        smp::call_on(k, core, RemoteCall::UnloadSpaces);
    }
}

/// Returns once no core can use a removed translation or walk a removed table.
#[inline]
pub fn finish_shootdown(k: &impl VSpace) {
    if k.spaces().shootdown.asid.get().is_some() {
        stop_stale_cores(k);
    }
}

fn cores_that_loaded(k: &impl VSpace, wanted: impl Fn(Asid) -> bool) -> u8 {
    let has_loaded = |&core: &usize| k.tlb_at(core).loaded().map(Translation::asid).any(&wanted);
    (k.cores().filter(has_loaded)).fold(0, |cores, core| cores | 1 << core)
}

#[inline(never)]
fn mark_stale(k: &impl VSpace, asid: Asid) {
    let shootdown = &k.spaces().shootdown;
    shootdown.asid.set(Some(asid));
    for core in k.cores() {
        let tlb = k.tlb_at(core);
        if tlb.invalidate(asid) {
            shootdown.counts.set(true);
        }
        if core == k.index() {
            continue;
        }
        let is_guest = k.files_at(core).runs_guest();
        let running_in = if is_guest { tlb.guest() } else { tlb.host() };
        if running_in.is_some_and(|space| space.asid() == asid) {
            shootdown.running.update(|cores| cores | 1 << core);
        }
    }
}

/// A core that only comes into the kernel fences before it runs in a stale space again.
#[inline(never)]
fn stop_stale_cores(k: &impl VSpace) {
    let shootdown = &k.spaces().shootdown;
    shootdown.asid.set(None);
    k.count(Counter::Shootdowns, shootdown.counts.take().into());
    if shootdown.walking.get() | shootdown.running.get() != 0 {
        interrupt_stale_cores(k);
    }
}

#[inline(never)]
fn interrupt_stale_cores(k: &impl VSpace) {
    let shootdown = &k.spaces().shootdown;
    let (walking, own) = (shootdown.walking.take(), 1 << k.index());
    if walking & own != 0 {
        loading::fence(k);
    }
    // A core that unloads the space, and does not just fence, is not woken for its next table.
    smp::call_on_each(k, walking & !own, RemoteCall::UnloadSpaces);
    let running = set_bits((shootdown.running.take() & !walking).into())
        .filter(|&core| k.core_at(core).status.in_user_mode())
        .fold(0, |cores, core| cores | 1 << core);
    smp::call_on_each(k, running, RemoteCall::LeaveUserMode);
}
