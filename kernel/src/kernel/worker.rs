//! The worker of a syscall buffer: where it runs, and when.
//!
//! A worker is no thread. It is its owner's entry in some core's worker queue, and that core's
//! scheduler runs it one batch at a time. On the owner's core it competes at the owner's priority.
//! On another core it stays only while that one has no thread to run.

use super::preemption::{Preempted, Step, Work};
use super::{Core, Kernel};
use crate::machine::hart::{self, Pending};
use crate::machine::platform;
use crate::object::ready::Rank;
use crate::object::reference::Ref;
use crate::object::thread::{Rings, Thread, Worker};
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::extension::SleepFlags;

/// How long a worker on an idle core looks for more requests before it goes offline.
const POLL_MICROSECONDS: u64 = 100;

/// Works on the rings, if the buffer exists and is not in the middle of a batch.
fn with_rings<T>(owner: Ref<Thread>, work: impl FnOnce(&Rings) -> T) -> Option<T> {
    let rings = owner.buffer.rings.take()?;
    let result = work(&rings);
    owner.buffer.rings.set(Some(rings));
    Some(result)
}

/// True unless requests came in meanwhile, and the worker is still online.
fn go_offline(owner: Ref<Thread>) -> bool {
    with_rings(owner, |rings| rings.requests.go_offline()).unwrap_or(true)
}

impl Kernel {
    /// Does what a Sleep call asks of the caller's buffer.
    #[inline(never)]
    pub(super) fn serve_sleeper(&self, owner: Ref<Thread>, flags: SleepFlags) -> Step {
        if !owner.buffer.exists() {
            return Ok(());
        }
        let worker = owner.buffer.worker.get();
        let is_away = matches!(worker, Worker::Queued(core) if core != self.core.index());
        if !flags.contains(SleepFlags::RUN) {
            if is_away {
                return Ok(());
            }
            let idle = flags
                .contains(SleepFlags::OFFLOAD)
                .then(|| self.idle_core())
                .flatten();
            let can_be_put_off = worker == Worker::Unqueued && !flags.contains(SleepFlags::WAIT);
            if idle.is_some() || can_be_put_off {
                self.unqueue_worker(owner);
                self.queue_worker(owner, idle.unwrap_or(&self.core));
                return Ok(());
            }
        }
        if !is_away {
            self.unqueue_worker(owner);
        }
        let batch = self.run_batch(owner);
        if batch.answered != 0 {
            owner.buffer.answered.set(true);
        }
        // A worker on another core goes offline by itself.
        if owner.buffer.worker.get() == Worker::Unqueued && !go_offline(owner) {
            self.queue_worker(owner, self.core_of(owner));
        }
        if batch.finished {
            Ok(())
        } else {
            Err(Preempted)
        }
    }

    /// Lets this core's first worker act, if it comes before `thread`, the current one. True if the
    /// scheduler must look again.
    #[inline(never)]
    pub(super) fn run_worker(&self, thread: Option<Ref<Thread>>) -> bool {
        let Some(owner) = self.core.workers.first() else {
            return false;
        };
        let is_away = owner.core.get() != self.core.index();
        let its_turn = match Rank::of(owner).cmp(&Rank::of_optional(thread)) {
            core::cmp::Ordering::Equal => self.core.workers_turn.get(),
            order => order.is_gt(),
        };
        if !is_away && !its_turn {
            return false;
        }
        self.unqueue_worker(owner);
        if owner.is_inactive() {
            owner.buffer.worker.set(Worker::Held);
            with_rings(owner, |rings| rings.requests.step_down());
            if self.preemption_point(Work::OBJECT).is_err() {
                self.give_way();
            }
        } else if is_away && thread.is_some() {
            if !go_offline(owner) {
                self.place_worker(owner);
            }
        } else {
            self.core.workers_turn.set(false);
            self.work_for(owner, is_away);
        }
        true
    }

    /// Queues the worker on an idle core, or else on its owner's, ahead of the next tick.
    pub(super) fn place_worker(&self, owner: Ref<Thread>) {
        let core = self.idle_core().unwrap_or(self.core_of(owner));
        core.workers_turn.set(true);
        self.queue_worker(owner, core);
    }

    /// Lets the requests of a thread that was suspended go on.
    pub(super) fn release_worker(&self, owner: Ref<Thread>) {
        if owner.buffer.worker.get() == Worker::Held {
            self.place_worker(owner);
        }
    }

    /// Takes the worker out of its queue. False if it was in none.
    pub(super) fn unqueue_worker(&self, owner: Ref<Thread>) -> bool {
        let Worker::Queued(core) = owner.buffer.worker.get() else {
            return false;
        };
        let core = self.core_at(core.into());
        core.workers.remove(owner);
        core.hart().polling.store(false, Relaxed);
        owner.buffer.worker.set(Worker::Unqueued);
        true
    }

    /// Ends the thread's syscall buffer, if it has one.
    pub fn remove_buffer(&self, owner: Ref<Thread>) {
        self.unqueue_worker(owner);
        owner.buffer.worker.set(Worker::Unqueued);
        if let Some(rings) = owner.buffer.rings.take() {
            rings.requests.step_down();
        }
        // These are plain copies that were never mapped, so there is nothing more to undo.
        for frame in &owner.get().buffer.frames {
            Ref::to(frame).clear();
        }
    }

    /// Queues a worker that is not executing, and says so in its flag.
    fn queue_worker(&self, owner: Ref<Thread>, core: &Core) {
        with_rings(owner, |rings| {
            if rings.requests.is_online() {
                rings.requests.step_down();
            }
        });
        core.workers.push_back(owner);
        owner.buffer.worker.set(Worker::Queued(core.index()));
        self.alert(core);
    }

    /// Runs one batch, and then gives other cores and interrupts their chance.
    fn work_for(&self, owner: Ref<Thread>, is_away: bool) {
        let batch = self.run_batch(owner);
        if batch.must_wake_owner
            && let Some(notification) = owner.bound.get()
        {
            self.signal(notification, owner.buffer.badge.get());
        }
        let may_poll = is_away && batch.answered != 0 && !self.core.reschedule.get();
        let consumer = with_rings(owner, |rings| rings.requests.clone());
        let Some(consumer) = consumer.filter(|_| may_poll || !go_offline(owner)) else {
            return self.give_way();
        };
        self.core.workers.push_back(owner);
        owner.buffer.worker.set(Worker::Queued(self.core.index()));
        if !may_poll {
            return self.give_way();
        }
        // Without the lock this only reads. If the buffer goes meanwhile, it reads stale RAM once.
        self.hart.polling.store(true, Relaxed);
        self.while_idle(move |own| {
            let end = hart::now() + platform::get().frequency * POLL_MICROSECONDS / 1_000_000;
            while own.polling.load(Relaxed)
                && !consumer.has_entries()
                && !Pending::read().any()
                && hart::now() < end
            {
                core::hint::spin_loop();
            }
        });
    }

    /// Lets other cores have the lock, and takes this one's interrupts.
    fn give_way(&self) {
        self.unlocked(|_| ());
        self.poll_interrupts();
    }

    /// A core that has nothing to do.
    fn idle_core(&self) -> Option<&'static Core> {
        self.cores()
            .find(|core| core.idle.get() && core.best_rival() == Rank::NONE)
    }
}
