//! What a thread has only under MCS.

use super::cap::Cap;
use super::reference::{Link, Ref};
use super::sched_context::SchedContext;
use super::slot::Slot;
use super::thread::Thread;
use core::cell::Cell;

/// A caller's place among those that have lent one scheduling context on, from call to call.
#[derive(Default)]
pub struct Loan {
    /// Set only in the last of them.
    pub context: Link<SchedContext>,
    pub earlier: Link<Thread>,
    pub later: Link<Thread>,
}

/// A part of every [`Thread`], which stays as it was made without MCS.
#[derive(Default)]
pub struct ThreadMcs {
    /// The one that it is bound to, has on loan, or shares.
    pub sched_context: Link<SchedContext>,
    pub shares_context: Cell<bool>,
    /// Its syscalls have the ABI of MCS, and not that of SMP.
    pub has_mcs_abi: Cell<bool>,
    /// It is runnable but out of time, and so in none of the scheduler's queues.
    pub is_throttled: Cell<bool>,
    /// The slot of the reply object of its latest receive, until that gets a call.
    pub reply_object: Link<Slot>,
    pub loan: Loan,
    pub yielded_to: Link<SchedContext>,
}

impl Ref<Thread> {
    /// Makes an empty reply object the one that the thread, which has none, receives with.
    #[inline]
    pub fn reserve_reply_object(self, object: Ref<Slot>) {
        object.update(Cap::Receiver(self));
        self.mcs.reply_object.set(Some(object));
    }
}

impl ThreadMcs {
    /// The context that it is bound to or has on loan.
    #[inline]
    pub fn own_context(&self) -> Option<Ref<SchedContext>> {
        self.sched_context
            .get()
            .filter(|_| !self.shares_context.get())
    }

    /// Whether no budget and no time slice of a scheduling context applies to the thread.
    #[inline]
    pub fn is_unlimited(&self) -> bool {
        self.shares_context.get() && !self.has_limit()
    }

    #[inline]
    pub fn has_limit(&self) -> bool {
        (self.sched_context.get()).is_none_or(|context| !context.is_round_robin())
    }
}
