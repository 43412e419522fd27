//! Giving way in the middle of long work.

use super::ready::{Kind, Rank};
use super::{Next, Scheduling};
use crate::arch::cpu;
use core::cell::Cell;

/// The work stopped early, with its progress recorded. Its request must run again.
pub struct Preempted;

/// The outcome of work that can be preempted.
pub type Step = Result<(), Preempted>;

/// An amount of work, in units of some twenty instructions.
#[derive(Clone, Copy)]
pub struct Work(usize);

impl Work {
    /// Passing over a slot or a thread.
    pub const SKIP: Self = Self(2);
    /// Deleting a capability, waking a thread, or an ordinary request.
    pub const OBJECT: Self = Self(16);
    pub const ZEROED_PAGE: Self = Self(32);
    /// Printing a byte, which takes an emulator as long as many instructions.
    pub const fn printing(bytes: usize) -> Self {
        Self(16 * bytes)
    }

    /// Copying the words of messages.
    pub const fn copying(words: usize) -> Self {
        Self(words / 4)
    }

    /// So much is done between two checks, so that every attempt makes progress.
    const QUANTUM: usize = 1024;
}

/// How many quanta another core may be kept waiting. Giving it the lock costs a shootdown, and often
/// the waking of two cores.
const QUANTA_BEFORE_UNLOCK: u8 = 4;

/// One core's account of its work.
pub(super) struct Tally {
    /// Work done since the last check for a reason to be preempted.
    work: Cell<usize>,
    /// Checks in a row that found another core waiting for the lock.
    contended_quanta: Cell<u8>,
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            work: Cell::new(0),
            contended_quanta: Cell::new(0),
        }
    }
}

/// Accounts for work just done, and fails if this core should now see to something else.
#[inline]
pub fn point(k: &impl Scheduling, done: Work) -> Step {
    charge(k, done);
    if k.scheduler().tally.work.get() >= Work::QUANTUM && should_give_way(k) {
        return Err(Preempted);
    }
    Ok(())
}

/// What the scheduler does after it has set a job aside. There may be any number of those.
#[inline]
pub(super) fn retry(k: &impl Scheduling) -> Next {
    point(k, Work::OBJECT).map_or(Next::Pause, |()| Next::Retry)
}

/// Accounts for work that cannot stop here. The next preemption point makes up for it.
#[inline]
pub fn charge(k: &impl Scheduling, done: Work) {
    k.scheduler().tally.work.update(|work| work + done.0);
}

#[inline(never)]
fn should_give_way(k: &impl Scheduling) -> bool {
    let own = k.scheduler();
    let quanta = &own.tally.contended_quanta;
    own.tally.work.set(0);
    let mut overdue = false;
    if k.lock().look().wanting() > 1 {
        quanta.update(|quanta| (quanta + 1) % QUANTA_BEFORE_UNLOCK);
        overdue = quanta.get() == 0;
    } else {
        quanta.set(0);
    }
    let best_waiting = own
        .ready
        .top(Kind::Thread)
        .max(Rank::of_optional(own.woken.get()));
    overdue
        || best_waiting > Rank::of_optional(own.current.get())
        || k.core().status.has_claimed()
        || cpu::pending().any()
}
