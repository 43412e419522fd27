//! The tick and the deadlines of sleepers, which share a core's timer.
//!
//! A core ticks only while something of the running thread's priority waits for its turn. The
//! timer is never set later or cancelled: that costs more than firing once in vain.

use super::deadlines::Deadlines;
use super::preemption::{self, Work};
use super::ready::{Kind, Rank};
use super::{Scheduling, end_turn, sleep};
use crate::arch::cpu;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use core::cell::Cell;

pub const TICKS_PER_SECOND: u64 = 500;
pub const TICKS_PER_SLICE: u8 = 5;

/// One core's timer.
pub(super) struct Timer {
    next_tick: Cell<Option<u64>>,
    /// When the hardware will interrupt.
    fires_at: Cell<u64>,
    pub(super) deadlines: Deadlines,
}

impl Timer {
    pub const fn new() -> Self {
        Self {
            next_tick: Cell::new(None),
            fires_at: Cell::new(u64::MAX),
            deadlines: Deadlines::new(),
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
    let own = k.scheduler();
    if own.ready.best() == Rank::of(running) && !own.timer.is_ticking() {
        start_tick(k);
    }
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
    // Many sleepers are woken over several entries, as the timer then fires at once.
    while let Some((sleeper, deadline)) = timer.deadlines.earliest()
        && deadline <= now
    {
        sleep::end(k, sleeper);
        if preemption::point(k, Work::OBJECT).is_err() {
            break;
        }
    }
    if timer.next_tick.get().is_some_and(|tick| tick <= now) {
        tick(k, now);
    }
    let deadline = timer.deadlines.earliest().map(|(_, deadline)| deadline);
    let next = [deadline, timer.next_tick.get()]
        .into_iter()
        .flatten()
        .min();
    timer.fires_at.set(next.unwrap_or(u64::MAX));
    cpu::set_timer(timer.fires_at.get());
}

fn tick(k: &impl Scheduling, now: u64) {
    let own = k.scheduler();
    own.timer.next_tick.set(None);
    if own.ready.has(Kind::Worker) {
        own.workers_turn.set(true);
        own.request_reschedule();
    }
    if let Some(thread) = own.current.get()
        && own.ready.best() == Rank::of(thread)
    {
        own.timer.next_tick.set(Some(now + tick_period()));
        thread.ticks.update(|ticks| (ticks + 1) % TICKS_PER_SLICE);
        if thread.ticks.get() == 0 {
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
