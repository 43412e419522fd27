//! The tick, the deadlines of sleepers and the times of MCS, which share a core's timer.
//!
//! A core ticks only while something of the running thread's priority waits for its turn. Under MCS that
//! is the end of a turn, for jobs that have no time slice of their own. The timer is never set later
//! or cancelled: that costs more than firing once in vain.

use super::deadlines::Deadlines;
use super::preemption::{self, Work};
use super::ready::{Kind, Rank};
use super::{Job, Scheduling, accounting, end_turn, notify, sleep, unschedule, worker};
use crate::abi::IS_MCS;
use crate::arch::cpu;
use crate::object::queue::{AS_THREAD, AS_WORKER};
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use core::cell::Cell;

pub const TICKS_PER_SECOND: u64 = if IS_MCS { 200 } else { 500 };
pub const TICKS_PER_SLICE: u8 = 5;

/// One core's timer.
pub(super) struct Timer {
    next_tick: Cell<Option<u64>>,
    /// When the hardware will interrupt.
    fires_at: Cell<u64>,
    /// Sleepers, and threads that wait for a refill.
    pub(super) deadlines: Deadlines<AS_THREAD>,
    /// Workers that wait for a refill.
    pub(super) waiting_workers: Deadlines<AS_WORKER>,
    /// When the running job's budget or time slice ends.
    budget_end: Cell<u64>,
}

impl Timer {
    pub const fn new() -> Self {
        Self {
            next_tick: Cell::new(None),
            fires_at: Cell::new(u64::MAX),
            deadlines: Deadlines::new(),
            waiting_workers: Deadlines::new(),
            budget_end: Cell::new(u64::MAX),
        }
    }

    #[inline(always)]
    pub fn is_ticking(&self) -> bool {
        self.next_tick.get().is_some()
    }

    fn fire_by(&self, time: u64) {
        if time < self.fires_at.get() {
            self.fires_at.set(time);
            cpu::set_timer(time);
        }
    }
}

#[inline(always)]
pub(super) fn start_tick_if_needed(k: &impl Scheduling, running: Ref<Thread>) {
    if needs_tick(k, running) && !k.scheduler().timer.is_ticking() {
        start_tick(k);
    }
}

#[inline(always)]
fn needs_tick(k: &impl Scheduling, running: Ref<Thread>) -> bool {
    let ready = &k.scheduler().ready;
    match IS_MCS && !running.mcs.shares_context.get() {
        true => ready.top(Kind::Worker) == Rank::of(running),
        false => ready.best() == Rank::of(running),
    }
}

/// Has the scheduler look again at `time`, in place of any time given before.
pub(super) fn set_budget_end(k: &impl Scheduling, time: u64) {
    let timer = &k.scheduler().timer;
    timer.budget_end.set(time);
    timer.fire_by(time);
}

/// Queues a worker again at `time`.
pub(super) fn set_worker_deadline(k: &impl Scheduling, owner: Ref<Thread>, time: u64) {
    let timer = &k.scheduler().timer;
    timer.waiting_workers.insert(owner, time);
    timer.fire_by(time);
}

/// Wakes a thread of this core at `deadline`, unless something else does first.
pub fn set_deadline(k: &impl Scheduling, thread: Ref<Thread>, deadline: u64) {
    let timer = &k.scheduler().timer;
    timer.deadlines.insert(thread, deadline);
    timer.fire_by(deadline);
}

/// Handles the timer's interrupt.
pub fn fired(k: &impl Scheduling) {
    let (timer, now) = (&k.scheduler().timer, cpu::now());
    let mut start = now;
    // Many sleepers are woken over several entries, as the timer then fires at once.
    while let Some((sleeper, deadline)) = timer.deadlines.earliest()
        && deadline <= now
    {
        if IS_MCS && sleeper.mcs.is_throttled.get() {
            unschedule(k, sleeper);
            k.scheduler().ready.push_back(Job::Thread(sleeper));
            notify(k, k.index());
        } else {
            sleep::end(k, sleeper);
        }
        if IS_MCS {
            start = accounting::add_overhead(k, sleeper, start);
        }
        if preemption::point(k, Work::OBJECT).is_err() {
            break;
        }
    }
    if timer.next_tick.get().is_some_and(|tick| tick <= now) {
        tick(k, now);
    }
    let deadline = timer.deadlines.earliest().map(|(_, deadline)| deadline);
    let of_budgets = IS_MCS.then(|| expire_budgets(k, now));
    let next = [deadline, timer.next_tick.get(), of_budgets]
        .into_iter()
        .flatten()
        .min();
    timer.fires_at.set(next.unwrap_or(u64::MAX));
    cpu::set_timer(timer.fires_at.get());
}

/// Releases workers, and ends the running budget if it is time. Returns the next time for either.
fn expire_budgets(k: &impl Scheduling, now: u64) -> u64 {
    let timer = &k.scheduler().timer;
    while let Some((owner, release)) = timer.waiting_workers.earliest()
        && release <= now
    {
        let start = cpu::now();
        worker::requeue(k, owner);
        accounting::add_overhead(k, owner, start);
        if preemption::point(k, Work::OBJECT).is_err() {
            break;
        }
    }
    if timer.budget_end.get() <= now {
        timer.budget_end.set(u64::MAX);
        k.scheduler().request_reschedule();
    }
    let release = timer.waiting_workers.earliest().map(|(_, time)| time);
    timer.budget_end.get().min(release.unwrap_or(u64::MAX))
}

fn tick(k: &impl Scheduling, now: u64) {
    let own = k.scheduler();
    own.timer.next_tick.set(None);
    if own.ready.has(Kind::Worker) {
        own.workers_turn.set(true);
        own.request_reschedule();
    }
    if let Some(thread) = own.current.get()
        && needs_tick(k, thread)
    {
        own.timer.next_tick.set(Some(now + tick_period()));
        thread.ticks.update(|ticks| (ticks + 1) % TICKS_PER_SLICE);
        let is_over = match IS_MCS {
            true => thread.mcs.shares_context.get(),
            false => thread.ticks.get() == 0,
        };
        if is_over {
            end_turn(k);
        }
    }
}

#[inline(never)]
fn start_tick(k: &impl Scheduling) {
    if k.options().tick {
        let (timer, tick) = (&k.scheduler().timer, cpu::now() + tick_period());
        timer.next_tick.set(Some(tick));
        timer.fire_by(tick);
    }
}

fn tick_period() -> u64 {
    cpu::frequency() / TICKS_PER_SECOND
}
