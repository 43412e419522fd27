//! Putting any core's threads into the scheduler, taking them out, and moving them.

use super::{Job, Scheduling, accounting, enqueue, notify, wake, worker};
use crate::abi::IS_MCS;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::smp::{self, RemoteCall};

/// Lets a stopped thread run, and its worker with it.
pub fn resume(k: &impl Scheduling, thread: Ref<Thread>) {
    thread.state.set(State::Runnable);
    if IS_MCS {
        accounting::note_unblocked(k, thread);
    }
    expect_new_code(k, thread);
    enqueue(k, thread);
    worker::release(k, thread);
}

/// Takes a runnable thread from wherever the scheduler has it.
pub fn unschedule(k: &impl Scheduling, thread: Ref<Thread>) {
    let scheduler = k.scheduler_at(thread.core());
    if IS_MCS && thread.mcs.is_throttled.take() {
        scheduler.timer.deadlines.remove(thread);
    } else if scheduler.woken.get() == Some(thread) {
        scheduler.woken.set(None);
    } else if !take_off_core(k, thread) {
        scheduler.ready.remove(Job::Thread(thread));
    }
}

/// Takes a thread off its core, if it is on it, so that all its registers are in memory and a
/// change to them takes effect. It keeps its turn.
pub fn evict(k: &impl Scheduling, thread: Ref<Thread>) {
    if take_off_core(k, thread) && thread.is_runnable() {
        enqueue(k, thread);
    }
}

pub fn set_priority(k: &impl Scheduling, thread: Ref<Thread>, priority: u8) {
    let was_current = k.scheduler_at(thread.core()).current() == Some(thread);
    while_unscheduled(k, thread, || thread.priority.set(priority));
    match thread.is_runnable() {
        true if was_current => enqueue(k, thread),
        true => wake(k, thread),
        false => {}
    }
}

/// Moves a thread that has no guest file to another core.
pub fn change_core(k: &impl Scheduling, thread: Ref<Thread>, core: usize) {
    if thread.core() == core {
        return;
    }
    // Only its own core can set a sleeper's timer, so it makes the call again there.
    if thread.state.get() == State::Sleeping {
        super::sleep::cancel(k, thread);
        thread.context.rewind();
        thread.state.set(State::Runnable);
        enqueue(k, thread);
    }
    while_unscheduled(k, thread, || thread.set_core(core));
    if thread.is_runnable() {
        expect_new_code(k, thread);
        k.scheduler_at(core).ready.push_back(Job::Thread(thread));
        notify(k, core);
    } else if thread.is_blocked() {
        // The fast path may hand it the core before the scheduler next runs there.
        smp::call_on(k, core, RemoteCall::SyncInstructions);
    }
}

/// User space cannot make another core fetch new code, so the kernel does before the thread runs.
fn expect_new_code(k: &impl Scheduling, thread: Ref<Thread>) {
    k.scheduler_at(thread.core()).has_new_code.set(true);
}

/// Makes a change while neither the thread nor its worker is in a queue of the scheduler. The caller
/// puts the thread back.
fn while_unscheduled(k: &impl Scheduling, thread: Ref<Thread>, change: impl FnOnce()) {
    if thread.is_runnable() {
        unschedule(k, thread);
    }
    let worker_was_queued = worker::unqueue(k, thread);
    change();
    if worker_was_queued {
        worker::place(k, thread);
    }
}

/// If the thread is its core's current one, ends that and returns true.
fn take_off_core(k: &impl Scheduling, thread: Ref<Thread>) -> bool {
    let scheduler = k.scheduler_at(thread.core());
    let is_current = scheduler.current() == Some(thread);
    if is_current {
        smp::call_on(k, thread.core(), RemoteCall::UnloadThread);
        scheduler.request_reschedule();
    }
    is_current
}
