//! Who runs next: fixed priorities on each core, and round robin within one.

use super::lock::Hart;
use super::{Core, Kernel};
use crate::machine::{entry, hart};
use crate::object::ready::Rank;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use rel4_sys::extension::Counter;

impl Core {
    /// The priority of the best thread that is ready and not running.
    #[inline]
    pub(super) fn best_waiting(&self) -> Rank {
        self.ready.top().max(Rank::of_optional(self.woken.get()))
    }

    /// The priority of the best thread or worker that is not running.
    #[inline]
    pub(super) fn best_rival(&self) -> Rank {
        self.ready.top().max(self.workers.top())
    }
}

impl Kernel {
    /// Makes a blocked thread runnable. It goes to the front of its priority, except that it waits
    /// behind everyone if the thread that woke it has that priority too and goes on running.
    #[inline]
    pub(super) fn wake(&self, thread: Ref<Thread>) {
        thread.state.set(State::Runnable);
        if thread.core.get() != self.core.index() {
            return self.enqueue(thread);
        }
        // An interrupt can wake a thread that has blocked and is not off its core yet.
        if self.core.current.get() != Some(thread)
            && let Some(earlier) = self.core.woken.replace(Some(thread))
        {
            self.core.ready.push_front(earlier);
        }
        self.core.reschedule.set(true);
    }

    /// Puts a runnable thread at the front of its priority.
    pub(super) fn enqueue(&self, thread: Ref<Thread>) {
        let core = self.core_of(thread);
        core.ready.push_front(thread);
        self.alert(core);
    }

    /// Makes a core look at its longer queues, if that could change what it does.
    pub(super) fn alert(&self, core: &Core) {
        let running = Rank::of_optional(core.current.get());
        let needs_tick = core.next_tick.get().is_none() && self.options().tick;
        let matters = core.best_rival() > running
            || (core.best_rival() == running && (needs_tick || core.workers_turn.get()))
            || (core.in_guest.get() && !core.traps_wfi.get());
        if !matters || core.reschedule.replace(true) || self.is_own(core) {
            return;
        }
        // Otherwise the core is on its way to the lock already.
        if core.idle.get() || core.hart().in_user_mode() {
            self.core.to_interrupt.update(|cores| cores | core.bit());
        }
    }

    /// Sends the current thread to the back of its priority.
    pub(super) fn end_turn(&self) {
        self.core.yielded.set(true);
        self.core.workers_turn.set(!self.core.workers.is_empty());
        self.core.reschedule.set(true);
    }

    /// Switches to the thread that should run. Until there is one, runs workers or idles.
    #[inline(never)]
    pub(super) fn schedule(&self) -> Ref<Thread> {
        self.count(Counter::Schedules, 1);
        loop {
            if self.hart.has_claimed() {
                self.deliver_claimed();
            }
            if self.core.has_new_code.take() {
                entry::sync_instructions();
            }
            self.core.reschedule.set(false);
            let next = self.choose();
            match next {
                Some(thread) => self.switch_to(thread),
                None => self.unload_thread(),
            }
            if !self.core.workers.is_empty() && self.run_worker(next) {
                continue;
            }
            match next {
                // Loading a thread in VS-mode can find that another's file was rung.
                Some(_) if self.core.reschedule.get() => {}
                Some(thread) => return thread,
                None => self.idle(),
            }
        }
    }

    /// Takes the best runnable thread out of the queues, and puts the others in.
    #[inline]
    fn choose(&self) -> Option<Ref<Thread>> {
        let ready = &self.core.ready;
        let current = self
            .core
            .current
            .get()
            .filter(|thread| thread.is_runnable());
        let yielded = self.core.yielded.take();
        if let Some(woken) = self.core.woken.take() {
            match current {
                None if Rank::of(woken) >= ready.top() => return Some(woken),
                Some(current) if Rank::of(current) == Rank::of(woken) => ready.push_back(woken),
                _ => ready.push_front(woken),
            }
        }
        match current {
            Some(current) if Rank::of(current) > ready.top() => return Some(current),
            Some(current) if yielded => ready.push_back(current),
            Some(current) if Rank::of(current) == ready.top() => return Some(current),
            Some(current) => ready.push_front(current),
            None => {}
        }
        ready.first().inspect(|&first| ready.remove(first))
    }

    #[inline(never)]
    fn idle(&self) {
        self.while_idle(|_| hart::wait_for_interrupt());
    }

    /// Runs `wait` without the lock. It must end when an interrupt is pending.
    pub(super) fn while_idle<T>(&self, wait: impl FnOnce(&Hart) -> T + Send) -> T {
        self.core.idle.set(true);
        let result = self.unlocked(wait);
        self.core.idle.set(false);
        self.poll_interrupts();
        result
    }
}
