//! The scheduling context of MCS.

use super::cap::Cap;
use super::queue::Notification;
use super::reference::{Link, Ref};
use super::refills::{Budget, MAX_REFILLS, Refill, Refills};
use super::slot::{Holder, Slot};
use super::thread::Thread;
use core::cell::Cell;
use core::mem::offset_of;
use rel4_sys::mcs::MIN_REFILLS;

/// The right to some processor time. Zeroed memory is one that has not been configured.
#[derive(Default)]
#[repr(C, align(128))]
pub struct SchedContext {
    /// The context that is charged for this one's time too.
    outer: Slot,
    budget: Budget,
    /// The ticks that were used since they were last reported.
    pub consumed: Cell<u64>,
    pub badge: Cell<usize>,
    /// The ticks that the scheduler or a server has spent on its threads. They are charged when it next
    /// runs: charged at once, they could put its refill off for ever.
    pub overhead: Cell<u32>,
    /// The thread that is bound to it, or has it on loan.
    pub thread: Link<Thread>,
    pub notification: Link<Notification>,
    /// The caller that it goes back to first.
    pub last_lender: Link<Thread>,
    /// The thread that has yielded to it, and has not run since.
    pub yielder: Link<Thread>,
    pub core: Cell<u8>,
    /// How many contexts it was configured within.
    depth: Cell<u8>,
    pub is_sporadic: Cell<bool>,
    pub signals_overrun: Cell<bool>,
    /// A larger object has more of them after these.
    refills: [Cell<Refill>; MIN_REFILLS],
}

#[cfg(target_os = "none")]
const _: () = {
    assert!(size_of::<SchedContext>() == 1 << rel4_sys::mcs::MIN_CONTEXT_BITS);
    assert!(size_of::<Refill>() == rel4_sys::mcs::REFILL_BYTES);
};

impl SchedContext {
    #[inline]
    pub fn is_configured(&self) -> bool {
        self.budget.capacity() != 0
    }

    #[inline]
    pub fn is_round_robin(&self) -> bool {
        self.budget.is_round_robin()
    }

    pub fn add_overhead(&self, ticks: u64) {
        (self.overhead).update(|sum| sum.saturating_add(ticks.try_into().unwrap_or(u32::MAX)));
    }

    pub fn depth(&self) -> usize {
        self.depth.get().into()
    }

    /// Whether it was configured within a context that it has lost since.
    #[inline]
    pub fn has_lost_outer(&self) -> bool {
        self.depth() != 0 && self.outer.is_empty()
    }
}

impl Ref<SchedContext> {
    pub fn outer_slot(self) -> Ref<Slot> {
        self.part(|context| &context.outer)
    }

    /// Puts a new context within the one that `source` holds.
    pub fn nest_in(self, outer: Ref<SchedContext>, source: Ref<Slot>) {
        self.depth.set(outer.depth.get() + 1);
        self.outer.held_by.set(Holder::SchedContext);
        self.outer_slot().insert_copy(source.cap(), source);
    }

    /// This context, and those that it lies within.
    #[inline]
    pub fn and_outer(self) -> impl Iterator<Item = Self> {
        core::iter::successors(Some(self), |context| context.outer.cap().sched_context())
    }

    /// The refills of a context that has been configured.
    #[allow(unsafe_code)]
    #[inline]
    pub fn refills(&self) -> Refills<'_> {
        // SAFETY: only `Refills::set` changes the capacity, to the length of its ring. Only `with_ring`
        // pairs this budget with a ring, and its other caller checks the room.
        unsafe { self.with_ring(self.budget.capacity()) }
    }

    /// # Safety
    /// The object has room for so many refills.
    #[allow(unsafe_code)]
    #[inline]
    unsafe fn with_ring(&self, capacity: usize) -> Refills<'_> {
        let start = self.address() + offset_of!(SchedContext, refills);
        // SAFETY: the caller's promise. The object was zeroed when it was made, and any bytes are a refill.
        let ring = unsafe {
            core::slice::from_raw_parts(core::ptr::with_exposed_provenance(start), capacity)
        };
        Refills {
            budget: &self.budget,
            ring,
        }
    }
}

impl Cap {
    #[inline]
    pub fn sched_context(self) -> Option<Ref<SchedContext>> {
        match self {
            Self::SchedContext { context, .. } => Some(context),
            _ => None,
        }
    }

    /// The context's ring with this many extra refills, as far as they fit, for [`Refills::set`].
    #[allow(unsafe_code)]
    pub fn new_refills(&self, extra: usize) -> Option<Refills<'_>> {
        let Self::SchedContext { bits, context } = self else {
            return None;
        };
        let extra = extra.min(rel4_sys::mcs::max_extra_refills((*bits).into()));
        // SAFETY: the struct ends with its refills, and the object's bytes after it hold the extra ones.
        Some(unsafe { context.with_ring(MAX_REFILLS.min(MIN_REFILLS + extra)) })
    }
}

impl Ref<Slot> {
    /// The scheduling context whose outer one is in this slot.
    #[allow(unsafe_code)]
    #[inline]
    pub fn inner_context(self) -> Option<Ref<SchedContext>> {
        // SAFETY: only `nest_in` sets this holder, for the slot at that offset.
        (self.held_by.get() == Holder::SchedContext)
            .then(|| unsafe { self.whole::<_, { offset_of!(SchedContext, outer) }>() })
    }
}
