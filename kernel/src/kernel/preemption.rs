//! Giving way in the middle of long work.

use super::Kernel;
use crate::machine::hart::Pending;
use crate::object::ready::Rank;

/// The work stopped early, with its progress recorded. Its request must run again.
pub struct Preempted;

/// The outcome of work that can be preempted.
pub type Step = Result<(), Preempted>;

/// An amount of work, in units of some twenty instructions.
#[derive(Clone, Copy)]
pub struct Work(usize);

impl Work {
    /// Passing over a slot or a thread.
    pub const GLANCE: Self = Self(2);
    /// Deleting a capability, waking a thread, or an ordinary request.
    pub const OBJECT: Self = Self(16);
    pub const ZEROED_PAGE: Self = Self(32);
    /// Printing a byte, which takes an emulator as long as many instructions.
    pub const fn printing(bytes: usize) -> Self {
        Self(16 * bytes)
    }

    /// So much is done between two looks, so that every attempt makes progress.
    const QUANTUM: usize = 1024;
}

/// How many quanta another core may be kept waiting. Giving it the lock costs a shootdown, and often
/// the waking of two cores.
const QUANTA_BEFORE_UNLOCK: u8 = 4;

impl Kernel {
    /// Accounts for work just done, and fails if this core should now see to something else.
    #[inline]
    pub fn preemption_point(&self, done: Work) -> Step {
        self.core.work.update(|work| work + done.0);
        if self.core.work.get() >= Work::QUANTUM && self.should_give_way() {
            return Err(Preempted);
        }
        Ok(())
    }

    /// Accounts for work that cannot stop here. The next preemption point makes up for it.
    pub(super) fn charge(&self, done: Work) {
        self.core.work.update(|work| work + done.0);
    }

    #[inline(never)]
    fn should_give_way(&self) -> bool {
        self.core.work.set(0);
        let mut overdue = false;
        if self.lock_is_wanted() {
            self.core
                .quanta_owed
                .update(|quanta| (quanta + 1) % QUANTA_BEFORE_UNLOCK);
            overdue = self.core.quanta_owed.get() == 0;
        } else {
            self.core.quanta_owed.set(0);
        }
        overdue
            || self.core.best_waiting() > Rank::of_optional(self.core.current.get())
            || self.hart.has_claimed()
            || Pending::read().any()
    }
}
