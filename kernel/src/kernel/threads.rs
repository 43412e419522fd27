//! How a thread goes from one [`State`] to another.

use super::Kernel;
use super::ipc::take_reply;
use super::lock::Errand;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};

impl Kernel {
    /// Blocks the current thread.
    #[inline]
    pub(super) fn block(&self, thread: Ref<Thread>, state: State) {
        thread.state.set(state);
        self.core.reschedule.set(true);
    }

    /// Takes a blocked thread out of whatever it waits in. The caller gives it its next state.
    #[inline]
    pub(super) fn stop_waiting(&self, thread: Ref<Thread>) {
        match thread.state.get() {
            State::Inactive | State::Runnable => {}
            State::Sending { endpoint, .. } => self.remove_sender(endpoint, thread),
            State::Receiving { endpoint, .. } => endpoint.threads.remove(thread),
            State::Waiting(notification) => notification.waiters.threads.remove(thread),
            State::AwaitingReply => {
                thread.answered_from.get().and_then(take_reply);
            }
            State::Sleeping | State::Dozing => self.cancel_wake_ups(thread),
        }
    }

    /// Stops a thread. If it was blocked, it will repeat the instruction that blocked it.
    pub fn suspend(&self, thread: Ref<Thread>) {
        match thread.state.get() {
            State::Inactive => {}
            State::Runnable => self.unschedule(thread),
            _ => {
                self.stop_waiting(thread);
                thread.context.rewind();
            }
        }
        thread.fault.set(None);
        thread.state.set(State::Inactive);
    }

    /// Makes a stopped thread run, and a blocked one repeat the instruction that blocked it.
    pub fn restart(&self, thread: Ref<Thread>) {
        if !thread.is_runnable() {
            self.suspend(thread);
            thread.state.set(State::Runnable);
            self.expect_new_code(thread);
            self.enqueue(thread);
            self.release_worker(thread);
        }
    }

    /// Takes a thread off its core, if it is on it, so that all its registers are in memory and a
    /// change to them takes effect. It keeps its turn.
    pub fn evict(&self, thread: Ref<Thread>) {
        if self.displace(thread) && thread.is_runnable() {
            self.enqueue(thread);
        }
    }

    pub fn set_priority(&self, thread: Ref<Thread>, priority: u8) {
        let was_current = self.core_of(thread).current.get() == Some(thread);
        self.unscheduled(thread, || thread.priority.set(priority));
        match thread.is_runnable() {
            true if was_current => self.enqueue(thread),
            true => self.wake(thread),
            false => {}
        }
    }

    /// Moves a thread that has no guest file to another core.
    pub fn migrate(&self, thread: Ref<Thread>, core: u8) {
        if thread.core.get() == core {
            return;
        }
        // Only its own core can set a sleeper's timer, so it makes the call again there.
        if thread.state.get() == State::Sleeping {
            self.stop_waiting(thread);
            thread.context.rewind();
            thread.state.set(State::Runnable);
            self.enqueue(thread);
        }
        self.unscheduled(thread, || thread.core.set(core));
        if thread.is_runnable() {
            self.expect_new_code(thread);
            self.core_of(thread).ready.push_back(thread);
            self.alert(self.core_of(thread));
        } else if !thread.is_inactive() {
            // The fast path may hand it the core before the scheduler next runs there.
            self.send_on(self.core_of(thread), Errand::SyncInstructions);
        }
    }

    /// User space cannot run `fence.i` on another core, so the kernel does before the thread runs.
    fn expect_new_code(&self, thread: Ref<Thread>) {
        self.core_of(thread).has_new_code.set(true);
    }

    /// Makes a change while neither the thread nor its worker is in a queue of the scheduler. The
    /// caller puts the thread back.
    fn unscheduled(&self, thread: Ref<Thread>, change: impl FnOnce()) {
        if thread.is_runnable() {
            self.unschedule(thread);
        }
        let worker_was_queued = self.unqueue_worker(thread);
        change();
        if worker_was_queued {
            self.place_worker(thread);
        }
    }

    /// Takes a runnable thread from wherever the scheduler has it.
    fn unschedule(&self, thread: Ref<Thread>) {
        let core = self.core_of(thread);
        if core.woken.get() == Some(thread) {
            core.woken.set(None);
        } else if !self.displace(thread) {
            core.ready.remove(thread);
        }
    }

    /// If the thread is its core's current one, ends that and returns true.
    fn displace(&self, thread: Ref<Thread>) -> bool {
        let core = self.core_of(thread);
        let is_current = core.current.get() == Some(thread);
        if is_current {
            self.send_on(core, Errand::UnloadThread);
            core.reschedule.set(true);
        }
        is_current
    }
}
