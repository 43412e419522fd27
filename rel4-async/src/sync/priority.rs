//! Priority inheritance, by `seL4_TCB_SetPriority`.
//!
//! A thread that meets a held [`Lock`](super::Lock) raises itself and the holder to the process's
//! *ceiling*, the highest priority that its threads can have. Each goes back once it holds no lock.
//! A raised thread also runs on the process's time, and not on a budget of its own.
//! A [`Loan`] gives a thread a lesser priority for a longer time.
//!
//! ```text
//! Normal ──raise──> Raised ──restore──> Lowering ──restore──> Normal
//! ```
//!
//! Threads change each other's priorities only inside the [`Guard`], and only threads at the ceiling
//! take that. So no thread of the process can keep its holder from running, and waiters may spin.

use crate::base::thread::{self, Thread};
use crate::base::{arch, context, facts};
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use rel4_sys::boot_info::slot;

const NORMAL: u8 = 0;
const RAISED: u8 = 1;
/// The thread is setting its own priority, and may have been preempted before or after the trap.
const LOWERING: u8 = 2;

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// The right to change other threads' priorities and the queues of locks.
pub struct Guard(());

impl Guard {
    /// For a thread that is at the ceiling, or that the guard's holder is about to raise.
    pub fn take() -> Self {
        while IS_TAKEN.swap(true, Acquire) {
            arch::yield_thread();
        }
        Self(())
    }

    /// Raises the calling thread first. It must [`restore`] itself once it holds no lock.
    pub fn raise_and_take() -> Self {
        raise(thread::current());
        Self::take()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        IS_TAKEN.store(false, Release);
    }
}

/// Puts a thread at the ceiling: the caller itself, or inside the guard the holder of a lock.
pub fn raise(thread: &Thread) {
    let ceiling = facts::priority_ceiling();
    thread.inheritance.state.store(RAISED, SeqCst);
    if thread.own_priority() != ceiling {
        arch::set_priority(thread, ceiling);
    }
    lend_time(thread);
}

/// Otherwise the thread could run out of budget while others spin or wait for it.
fn lend_time(thread: &Thread) {
    if thread.own_time.is_some() {
        arch::share_time(thread, slot::TCB);
    }
}

fn restore_time(thread: &Thread) {
    if let Some(own) = &thread.own_time {
        arch::share_time(thread, own.load(SeqCst));
    }
}

/// The priority of a thread that is not raised.
pub fn effective(thread: &Thread) -> u8 {
    let lent = thread.inheritance.highest_loan.load(SeqCst);
    thread.own_priority().max(lent)
}

/// Undoes [`raise`] for the calling thread. It holds no lock, so nobody raises it meanwhile.
#[inline]
pub fn restore() {
    let thread = thread::current();
    if thread.inheritance.state.load(Relaxed) == RAISED {
        lower(thread);
    }
}

#[cold]
fn lower(thread: &Thread) {
    // Pairs with `change_loans`: this reads the new loan, or that reads this state.
    thread.inheritance.state.store(LOWERING, SeqCst);
    if thread.own_priority() != facts::priority_ceiling() {
        arch::set_priority(thread, effective(thread));
    }
    restore_time(thread);
    thread.inheritance.state.store(NORMAL, SeqCst);
}

/// Keeps a thread at this priority or above, until it is dropped.
pub struct Loan {
    thread: Arc<Thread>,
    priority: u8,
}

impl Loan {
    /// `None` if the thread's own priority is as high.
    pub fn new(thread: &Arc<Thread>, priority: u8) -> Option<Self> {
        (thread.own_priority() < priority).then(|| {
            change_loans(thread, priority, 1);
            let thread = thread.clone();
            Self { thread, priority }
        })
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        change_loans(&self.thread, self.priority, -1);
    }
}

fn change_loans(thread: &Thread, priority: u8, change: i32) {
    let (inheritance, ceiling) = (&thread.inheritance, facts::priority_ceiling());
    let guard = Guard::raise_and_take();
    inheritance.loans[usize::from(priority)].fetch_add(change as u32, Relaxed);
    let highest = (inheritance.loans.iter()).rposition(|loans| loans.load(Relaxed) != 0);
    (inheritance.highest_loan).store(highest.unwrap_or(0) as u8, SeqCst);
    // The thread's own trap could undo ours, so help it through that first.
    while inheritance.state.load(SeqCst) == LOWERING {
        arch::set_priority(thread, ceiling);
        lend_time(thread);
        arch::yield_thread();
    }
    // A raised thread finds the loan when it restores itself.
    if inheritance.state.load(SeqCst) == NORMAL {
        arch::set_priority(thread, effective(thread));
        restore_time(thread);
        // It may have raised itself just before that, and now waits for the guard.
        if inheritance.state.load(SeqCst) == RAISED {
            arch::set_priority(thread, ceiling);
            lend_time(thread);
        }
    }
    drop(guard);
    if context().locks.get() == 0 {
        restore();
    }
}
