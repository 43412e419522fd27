//! Threads that wait for a deadline or for a vector: in the Sleep syscall, or in a trapped
//! instruction that waits for an interrupt.

use super::{Scheduling, block, timer, wake};
use crate::arch::cpu;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::uintr;
use rel4_sys::extension::NO_DEADLINE;

/// Blocks the current thread until the deadline, or until it has a vector pending.
#[inline]
pub fn until(k: &impl Scheduling, thread: Ref<Thread>, state: State, deadline: u64) {
    block(k, thread, state);
    if deadline != NO_DEADLINE {
        if deadline <= cpu::now() {
            return end(k, thread);
        }
        timer::set_deadline(k, thread, deadline);
    }
    if let Some(file) = thread.file.get() {
        uintr::watch(k, file);
        wake_pending(k);
    }
}

/// Blocks the current thread until the instruction at which it trapped would have ended its wait.
pub fn until_interrupt(k: &impl Scheduling, thread: Ref<Thread>) {
    thread.context.step();
    until(k, thread, State::AwaitingInterrupt, uintr::wake_time());
}

/// Ends a sleep that no signal has ended.
pub fn end(k: &impl Scheduling, thread: Ref<Thread>) {
    if matches!(thread.state.get(), State::Sleeping) {
        thread.context.set_result(0);
    }
    cancel(k, thread);
    wake(k, thread);
}

/// Stops a sleeper's deadline and its file from waking it.
#[inline]
pub fn cancel(k: &impl Scheduling, thread: Ref<Thread>) {
    if thread.deadline.time.get().is_some() {
        k.scheduler_at(thread.core()).timer.deadlines.remove(thread);
    }
    uintr::unwatch(k, thread);
}

/// Wakes the sleepers of this core that have a vector pending.
#[inline(never)]
pub fn wake_pending(k: &impl Scheduling) {
    uintr::update_watch(k, |thread| end(k, thread));
}
