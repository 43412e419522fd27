//! Giving a core's hardware to another thread.
//!
//! The FPU is off for a thread until it first uses it, unless the registers are still its own. A
//! thread that leaves its core has them saved if it changed them, so they are never only there.

use super::ready::{Kind, Rank};
use super::{Scheduling, accounting, sleep, timer};
use crate::abi::IS_MCS;
use crate::arch::fpu;
use crate::object::reference::{Link, Ref};
use crate::object::thread::Thread;
use crate::uintr;
use core::cell::Cell;

/// The state of a core's floating-point unit.
pub struct Fpu {
    enabled: Cell<bool>,
    /// The thread whose registers the core last loaded. Only ever compared.
    owner: Link<Thread>,
}

impl Fpu {
    pub const fn new() -> Self {
        Self {
            enabled: Cell::new(false),
            owner: Cell::new(None),
        }
    }
}

/// Permission to give the core to a thread with no visit to the scheduler's queues.
#[must_use]
pub struct HandOver {
    pub thread: Ref<Thread>,
    /// Whether another thread of its priority waits for a turn.
    shares_priority: bool,
}

/// Succeeds if this thread, once woken, would run next when the current one blocks, and on the same time.
#[inline(always)]
pub fn may_hand_over(k: &impl Scheduling, thread: Ref<Thread>) -> Option<HandOver> {
    would_run_next(k, thread).filter(|_| !IS_MCS || accounting::continues(k, thread))
}

/// The same, whatever time the thread has.
#[inline(always)]
pub fn would_run_next(k: &impl Scheduling, thread: Ref<Thread>) -> Option<HandOver> {
    let ready = &k.scheduler().ready;
    let (rank, top) = (Rank::of(thread), ready.top(Kind::Thread));
    (thread.core() == k.index() && rank >= top && !ready.has(Kind::Worker)).then_some(HandOver {
        thread,
        shares_priority: rank == top,
    })
}

/// Lets the thread that this core has woken follow `current`, if that has blocked and the scheduler
/// would choose the same. Nothing else has asked for the scheduler since the core entered.
#[inline(always)]
pub fn hand_over_to_woken(k: &impl Scheduling, current: Ref<Thread>) -> Option<HandOver> {
    let own = k.scheduler();
    let woken = own.woken.get().filter(|_| !current.is_runnable())?;
    let hand_over = may_hand_over(k, woken)?;
    own.woken.set(None);
    own.reschedule.set(false);
    Some(hand_over)
}

impl HandOver {
    /// Makes the thread the current one, if that takes no more than a store.
    #[inline(always)]
    pub fn try_finish(&self, k: &impl Scheduling) -> bool {
        let is_simple =
            (!self.shares_priority || k.scheduler().timer.is_ticking()) && is_plain(k, self.thread);
        if is_simple {
            k.scheduler().current.set(Some(self.thread));
        }
        is_simple
    }

    /// Makes the thread the current one.
    #[inline(always)]
    pub fn finish(self, k: &impl Scheduling) {
        switch_to(k, self.thread);
    }
}

/// Makes this thread, which is in no queue, the current one.
#[inline(always)]
pub(super) fn switch_to(k: &impl Scheduling, thread: Ref<Thread>) {
    if is_plain(k, thread) {
        k.scheduler().current.set(Some(thread));
    } else {
        switch_extended_state(k, thread);
    }
    timer::start_tick_if_needed(k, thread);
}

/// Leaves the core without a current thread, and all of that thread's state in memory.
pub fn unload_thread(k: &impl Scheduling) {
    let own = k.scheduler();
    let Some(thread) = own.current.take() else {
        return;
    };
    if own.fpu.enabled.take() {
        fpu::disable(&thread.float);
    }
    uintr::unload(k, thread);
}

/// Turns the FPU on after an illegal instruction. False if that cannot be what was missing.
pub fn grant_fpu(k: &impl Scheduling, thread: Ref<Thread>) -> bool {
    let unit = &k.scheduler().fpu;
    if thread.fpu_disabled.get() || unit.enabled.replace(true) {
        return false;
    }
    fpu::load(&thread.float);
    unit.owner.set(Some(thread));
    thread.fpu_core.set(Some(k.index() as u8));
    true
}

/// Whether only integer registers differ between the current thread and this one.
#[inline(always)]
fn is_plain(k: &impl Scheduling, thread: Ref<Thread>) -> bool {
    let unit = &k.scheduler().fpu;
    !unit.enabled.get()
        && !k.files().is_loaded()
        && unit.owner.get() != Some(thread)
        && !thread.is_attached()
}

#[inline(never)]
fn switch_extended_state(k: &impl Scheduling, thread: Ref<Thread>) {
    let own = k.scheduler();
    if own.current.get() != Some(thread) {
        unload_thread(k);
        load_thread(k, thread);
    }
    if k.files().runs_guest() {
        let has_work = own.ready.best() != Rank::NONE || own.has_idle_work.get();
        // A wait that the kernel does not see would be charged as work.
        let is_charged = IS_MCS && !thread.mcs.is_unlimited();
        uintr::trap_waits_if_needed(k, has_work || is_charged);
    }
}

fn load_thread(k: &impl Scheduling, thread: Ref<Thread>) {
    let own = k.scheduler();
    own.current.set(Some(thread));
    if own.fpu.owner.get() == Some(thread)
        && thread.fpu_core.get() == Some(k.index() as u8)
        && !thread.fpu_disabled.get()
    {
        fpu::enable();
        own.fpu.enabled.set(true);
    }
    // Whoever woke the thread may have been on another core, and could not tell the hardware.
    if (thread.file()).is_some_and(|file| uintr::is_still_watched(k, file)) {
        sleep::wake_pending(k);
    }
    uintr::load(k, thread);
}
