//! The tick and the deadlines of sleepers, which share a core's timer.
//!
//! A core ticks only while something of the running thread's priority waits for its turn. The
//! timer is never set later or cancelled: that costs more than firing once in vain.

use super::Kernel;
use super::preemption::Work;
use crate::machine::{hart, platform};
use crate::object::ready::Rank;
use crate::object::reference::Ref;
use crate::object::thread::Thread;

const TICKS_PER_SECOND: u64 = 500;
const TICKS_PER_SLICE: u8 = 5;

impl Kernel {
    #[inline(always)]
    pub(super) fn start_tick_if_needed(&self, running: Ref<Thread>) {
        if self.core.best_rival() == Rank::of(running) && self.core.next_tick.get().is_none() {
            self.start_tick();
        }
    }

    /// Wakes a thread of this core at `deadline`, unless something else does first.
    pub(super) fn set_alarm(&self, thread: Ref<Thread>, deadline: u64) {
        self.core.deadlines.insert(thread, deadline);
        self.fire_by(deadline);
    }

    pub(super) fn timer_fired(&self) {
        let (core, now) = (&self.core, hart::now());
        // A crowd of sleepers is woken over several entries, as the timer then fires at once.
        while let Some((sleeper, deadline)) = core.deadlines.earliest()
            && deadline <= now
        {
            self.rouse(sleeper);
            if self.preemption_point(Work::OBJECT).is_err() {
                break;
            }
        }
        if core.next_tick.get().is_some_and(|tick| tick <= now) {
            self.tick(now);
        }
        let deadline = core.deadlines.earliest().map(|(_, deadline)| deadline);
        let next = [deadline, core.next_tick.get()].into_iter().flatten().min();
        core.timer.set(next.unwrap_or(u64::MAX));
        hart::set_timer(core.timer.get());
    }

    fn tick(&self, now: u64) {
        let core = &self.core;
        core.next_tick.set(None);
        if !core.workers.is_empty() {
            core.workers_turn.set(true);
            core.reschedule.set(true);
        }
        if let Some(thread) = core.current.get()
            && core.best_rival() == Rank::of(thread)
        {
            core.next_tick.set(Some(now + tick_period()));
            thread.ticks.update(|ticks| (ticks + 1) % TICKS_PER_SLICE);
            if thread.ticks.get() == 0 {
                self.end_turn();
            }
        }
    }

    #[inline(never)]
    fn start_tick(&self) {
        if self.options().tick {
            let tick = hart::now() + tick_period();
            self.core.next_tick.set(Some(tick));
            self.fire_by(tick);
        }
    }

    fn fire_by(&self, time: u64) {
        if time < self.core.timer.get() {
            self.core.timer.set(time);
            hart::set_timer(time);
        }
    }
}

fn tick_period() -> u64 {
    platform::get().frequency / TICKS_PER_SECOND
}
