//! What a core's TLB may hold, and so when it must be fenced.
//!
//! A fence is costly, so none happens when a page table changes. The change only marks the address
//! space stale on the cores that may cache it, and a core fences when it is about to run in a stale
//! one. It falls to the caller to get cores that are running in it now out of user mode.
//!
//! Ordinary threads use the *host* translation, which is tagged by ASID. Attached threads use the
//! *guest* one, which is not.
//!
//! An *epoch* is a time in which no host space that the core may cache has gone stale, and no fence
//! has emptied the cache. A space that the core entered in this epoch can be entered with no check.

use crate::arch::paging::{Asid, Translation};
use core::cell::Cell;
use rel4_sys::MAX_CORES;

/// What a core must do before it runs a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Steps {
    /// Make the thread's address space the one that the hardware walks.
    pub load: bool,
    /// Then drop every cached translation.
    pub fence: bool,
}

/// One core's bookkeeping.
pub struct Tlb {
    /// No two cores ever have the same.
    epoch: Cell<u64>,
    host: Cell<Option<Translation>>,
    /// Which ASIDs may be cached, and which of them changed since. ASIDs share the 64 bits.
    cached: Cell<u64>,
    stale: Cell<u64>,
    guest: Cell<Option<Translation>>,
    guest_stale: Cell<bool>,
    /// The address space from which this core took translations while it shared the lock.
    pub(super) changed_while_sharing: Cell<Option<Asid>>,
}

#[inline]
fn bit(space: Option<Translation>) -> u64 {
    space.map_or(0, |space| asid_bit(space.asid()))
}

#[inline]
fn asid_bit(asid: Asid) -> u64 {
    1 << (u32::from(asid) % u64::BITS)
}

impl Tlb {
    pub const fn new(core: usize) -> Self {
        Self {
            epoch: Cell::new((MAX_CORES + core) as u64),
            host: Cell::new(None),
            cached: Cell::new(0),
            stale: Cell::new(0),
            guest: Cell::new(None),
            guest_stale: Cell::new(false),
            changed_while_sharing: Cell::new(None),
        }
    }

    #[inline(always)]
    pub fn epoch(&self) -> u64 {
        self.epoch.get()
    }

    /// Whether the core has left a shootdown to the next holder of the lock.
    pub fn owes_shootdown(&self) -> bool {
        self.changed_while_sharing.get().is_some()
    }

    /// The address spaces that the hardware may walk.
    pub fn loaded(&self) -> impl Iterator<Item = Translation> {
        [self.host(), self.guest()].into_iter().flatten()
    }

    pub(super) fn host(&self) -> Option<Translation> {
        self.host.get()
    }

    pub(super) fn guest(&self) -> Option<Translation> {
        self.guest.get()
    }

    /// Prepares to run an ordinary thread in a space that was entered in this epoch. Returns the
    /// space if it must be loaded.
    #[inline(always)]
    pub(super) fn enter_checked(&self, space: Option<Translation>) -> Option<Translation> {
        if self.host.get() == space {
            return None;
        }
        self.host.set(space);
        space
    }

    /// Prepares to run an ordinary thread. `tagged` is whether the hardware has ASIDs.
    #[inline]
    pub(super) fn enter_host(&self, space: Option<Translation>, tagged: bool) -> Steps {
        let load = self.host.replace(space) != space;
        let mut fence = self.stale.get() & bit(space) != 0;
        fence |= load && !tagged;
        if fence {
            self.host_fenced();
        } else {
            self.cached.update(|cached| cached | bit(space));
        }
        Steps { load, fence }
    }

    /// Notes a fence, after which the core caches only the host space that it has loaded.
    #[inline]
    pub(super) fn host_fenced(&self) {
        self.cached.set(bit(self.host.get()));
        self.stale.set(0);
        self.start_epoch();
    }

    /// Prepares to run a thread that has a guest file.
    pub(super) fn enter_guest(&self, space: Option<Translation>) -> Steps {
        let load = self.guest.replace(space) != space;
        let fence = self.guest_stale.take() || load;
        Steps { load, fence }
    }

    /// Notes that a translation of this ASID is gone. True if that costs the core a further fence.
    #[inline]
    pub(super) fn invalidate(&self, asid: Asid) -> bool {
        let newly_stale = self.cached.get() & !self.stale.get() & asid_bit(asid);
        if newly_stale != 0 {
            self.stale.update(|stale| stale | newly_stale);
            self.start_epoch();
        }
        let in_guest = self.guest.get().is_some_and(|space| space.asid() == asid);
        let guest_newly_stale = in_guest && !self.guest_stale.replace(true);
        newly_stale != 0 || guest_newly_stale
    }

    #[inline]
    fn start_epoch(&self) {
        self.epoch.update(|epoch| epoch + MAX_CORES as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::{HashMap, HashSet};

    const NOTHING: Steps = Steps {
        load: false,
        fence: false,
    };
    const LOAD: Steps = Steps {
        load: true,
        fence: false,
    };
    const FENCE: Steps = Steps {
        load: false,
        fence: true,
    };

    #[allow(unsafe_code)]
    fn space(asid: Asid) -> Option<Translation> {
        // SAFETY: no core loads it.
        Some(unsafe { Translation::new(0x8000_0000, asid) })
    }

    #[test]
    fn a_switch_fences_only_for_a_space_that_changed() {
        let tlb = Tlb::new(0);
        assert_eq!(tlb.enter_host(space(1), true), LOAD);
        assert_eq!(tlb.enter_host(space(1), true), NOTHING);
        assert_eq!(tlb.enter_host(space(2), true), LOAD);
        assert!(tlb.invalidate(1));
        assert_eq!(tlb.enter_host(space(2), true), NOTHING);
        assert!(tlb.enter_host(space(1), true).fence);
    }

    #[test]
    fn many_changes_share_one_fence() {
        let tlb = Tlb::new(0);
        tlb.enter_host(space(1), true);
        assert!(tlb.invalidate(1));
        assert!(!tlb.invalidate(1));
        assert_eq!(tlb.enter_host(space(1), true), FENCE);
        assert_eq!(tlb.enter_host(space(1), true), NOTHING);
    }

    #[test]
    fn a_core_that_never_ran_a_space_ignores_its_changes() {
        let tlb = Tlb::new(0);
        assert!(!tlb.invalidate(1));
        assert_eq!(tlb.enter_host(space(1), true), LOAD);
    }

    /// A TLB that keeps everything it may, and knows which of it is wrong.
    #[derive(Default)]
    struct Hardware {
        cached: HashSet<Asid>,
        wrong: HashSet<Asid>,
    }

    impl Hardware {
        fn change(&mut self, asid: Asid) {
            if self.cached.contains(&asid) {
                self.wrong.insert(asid);
            }
        }

        /// Whether a thread of `asid` sees only its own, current translations.
        fn run(&mut self, asid: Asid, steps: Steps, tagged: bool) -> bool {
            if steps.fence {
                *self = Self::default();
            }
            self.cached.insert(asid);
            !self.wrong.contains(&asid) && (tagged || self.cached.len() == 1)
        }
    }

    proptest! {
        #[test]
        fn no_thread_runs_on_a_wrong_translation(
            tagged: bool,
            // 1 and 65 share a bit.
            steps in prop::collection::vec((0..3, prop::sample::select(&[1, 2, 3, 65][..])), 0..60),
        ) {
            let tlb = Tlb::new(0);
            let (mut host, mut guest) = (Hardware::default(), Hardware::default());
            let mut checked_in = HashMap::new();
            for (action, asid) in steps {
                match action {
                    0 if checked_in.get(&asid) == Some(&tlb.epoch()) => {
                        let load = tlb.enter_checked(space(asid)).is_some();
                        prop_assert!(tagged || !load);
                        let steps = Steps { load, fence: false };
                        prop_assert!(host.run(asid, steps, tagged));
                    }
                    0 => {
                        prop_assert!(host.run(asid, tlb.enter_host(space(asid), tagged), tagged));
                        checked_in.insert(asid, tlb.epoch());
                    }
                    1 => prop_assert!(guest.run(asid, tlb.enter_guest(space(asid)), false)),
                    _ => {
                        tlb.invalidate(asid);
                        host.change(asid);
                        guest.change(asid);
                    }
                }
            }
        }
    }
}
