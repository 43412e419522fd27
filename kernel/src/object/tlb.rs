//! What a core's TLB may hold, and so when it must be fenced.
//!
//! A fence is costly, so none happens when a page table changes. The change only marks the address
//! space stale on the cores that may cache it, and a core fences when it is about to run in a stale
//! one. It falls to the caller to get cores that are running in it now out of user mode.
//!
//! Ordinary threads use `satp`, tagged by ASID. Threads in VS-mode use the G-stage, untagged.

use super::table::{Asid, Space};
use core::cell::Cell;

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
    /// The address space in `satp`.
    host: Cell<Option<Space>>,
    /// Which ASIDs may be cached, and which of them changed since. ASIDs share the 64 bits.
    cached: Cell<u64>,
    stale: Cell<u64>,
    /// The address space under the G-stage root.
    guest: Cell<Option<Space>>,
    guest_stale: Cell<bool>,
}

#[inline]
fn bit(space: Option<Space>) -> u64 {
    space.map_or(0, |space| asid_bit(space.asid))
}

#[inline]
fn asid_bit(asid: Asid) -> u64 {
    1 << (u32::from(asid) % u64::BITS)
}

impl Tlb {
    pub const fn new() -> Self {
        Self {
            host: Cell::new(None),
            cached: Cell::new(0),
            stale: Cell::new(0),
            guest: Cell::new(None),
            guest_stale: Cell::new(false),
        }
    }

    /// The address space in `satp`.
    pub fn host(&self) -> Option<Space> {
        self.host.get()
    }

    /// The address space under the G-stage root.
    pub fn guest(&self) -> Option<Space> {
        self.guest.get()
    }

    /// Whether an ordinary thread can run in `space` with no step at all.
    #[inline]
    pub fn is_ready_for(&self, space: Space) -> bool {
        self.host.get() == Some(space) && self.stale.get() & asid_bit(space.asid) == 0
    }

    /// Prepares to run an ordinary thread. `tagged` is whether the hardware has ASIDs.
    #[inline]
    pub fn enter_host(&self, space: Option<Space>, tagged: bool) -> Steps {
        let load = self.host.replace(space) != space;
        let mut fence = self.stale.get() & bit(space) != 0;
        fence |= load && !tagged;
        if fence {
            self.cached.set(0);
            self.stale.set(0);
        }
        self.cached.update(|cached| cached | bit(space));
        Steps { load, fence }
    }

    /// Prepares to run a thread in VS-mode.
    pub fn enter_guest(&self, space: Option<Space>) -> Steps {
        let load = self.guest.replace(space) != space;
        let fence = self.guest_stale.take() || load;
        Steps { load, fence }
    }

    /// Notes that a translation of this ASID is gone. True if that costs the core a further fence.
    #[inline]
    pub fn invalidate(&self, asid: Asid) -> bool {
        let newly_stale = self.cached.get() & !self.stale.get() & asid_bit(asid);
        self.stale.update(|stale| stale | newly_stale);
        let in_guest = self.guest.get().is_some_and(|space| space.asid == asid);
        let guest_newly_stale = in_guest && !self.guest_stale.replace(true);
        newly_stale != 0 || guest_newly_stale
    }

    /// Notes that the G-stage root no longer leads to its address space.
    pub fn forget_guest(&self) {
        self.guest.set(None);
        self.guest_stale.set(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::reference::Ref;
    use crate::object::table::KERNEL_ROOT;
    use proptest::prelude::*;
    use std::collections::HashSet;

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

    fn space(asid: Asid) -> Option<Space> {
        Some(Space {
            root: Ref::to(&KERNEL_ROOT),
            asid,
        })
    }

    #[test]
    fn a_switch_fences_only_for_a_space_that_changed() {
        let tlb = Tlb::new();
        assert_eq!(tlb.enter_host(space(1), true), LOAD);
        assert_eq!(tlb.enter_host(space(1), true), NOTHING);
        assert_eq!(tlb.enter_host(space(2), true), LOAD);
        assert!(tlb.invalidate(1));
        assert_eq!(tlb.enter_host(space(2), true), NOTHING);
        assert!(tlb.enter_host(space(1), true).fence);
    }

    #[test]
    fn many_changes_share_one_fence() {
        let tlb = Tlb::new();
        tlb.enter_host(space(1), true);
        assert!(tlb.invalidate(1));
        assert!(!tlb.invalidate(1));
        assert_eq!(tlb.enter_host(space(1), true), FENCE);
        assert_eq!(tlb.enter_host(space(1), true), NOTHING);
    }

    #[test]
    fn a_core_that_never_ran_a_space_ignores_its_changes() {
        let tlb = Tlb::new();
        assert!(!tlb.invalidate(1));
        assert_eq!(tlb.enter_host(space(1), true), LOAD);
    }

    #[test]
    fn a_forgotten_guest_space_is_fenced_away() {
        let tlb = Tlb::new();
        tlb.enter_guest(space(1));
        assert_eq!(tlb.enter_guest(space(1)), NOTHING);
        tlb.forget_guest();
        assert_eq!(tlb.enter_guest(None), FENCE);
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
            let tlb = Tlb::new();
            let (mut host, mut guest) = (Hardware::default(), Hardware::default());
            for (action, asid) in steps {
                match action {
                    0 => {
                        let was_ready = space(asid).is_some_and(|space| tlb.is_ready_for(space));
                        let steps = tlb.enter_host(space(asid), tagged);
                        prop_assert_eq!(was_ready, steps == NOTHING);
                        prop_assert!(host.run(asid, steps, tagged));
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
