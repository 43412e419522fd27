//! Threads that wait for a deadline or for a vector: in the Sleep syscall, or in a trapped
//! instruction that waits for an interrupt.

use super::{HandOver, Scheduling, block, switch, timer, wake};
use crate::arch::cpu;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::uintr;
use rel4_sys::extension::NO_DEADLINE;

/// Blocks the current thread until the deadline, or until it has a vector pending.
#[inline(always)]
pub fn until(k: &impl Scheduling, thread: Ref<Thread>, state: State, deadline: u64) {
    block(k, thread, state);
    if deadline != NO_DEADLINE {
        if deadline <= cpu::now() {
            return end(k, thread);
        }
        timer::set_deadline(k, thread, deadline);
    }
    if thread.is_attached() {
        look_for_vectors(k, thread);
    }
}

/// Ends the sleep that the current thread has just begun, if it has a vector pending.
#[inline(never)]
fn look_for_vectors(k: &impl Scheduling, thread: Ref<Thread>) {
    match uintr::begin_sleep(k, thread) {
        None => wake_pending(k),
        Some(0) => {}
        Some(vectors) => {
            end(k, thread);
            thread.context.set_result(vectors);
        }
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

/// Succeeds if a signal would wake this thread from the Sleep syscall and no more, and it would run
/// next when the current one blocks.
#[inline(always)]
pub fn may_hand_over(k: &impl Scheduling, thread: Ref<Thread>) -> Option<HandOver> {
    let is_asleep = matches!(thread.state.get(), State::Sleeping) && !thread.is_attached();
    is_asleep.then(|| switch::may_hand_over(k, thread))?
}

/// Ends that sleep as a signal does, but puts the thread in no queue.
#[inline(always)]
pub fn end_for_hand_over(k: &impl Scheduling, thread: Ref<Thread>, badge: usize) {
    // It is not attached, so there is no file to stop watching.
    cancel_deadline(k, thread);
    thread.context.set_result(badge);
    thread.state.set(State::Runnable);
}

/// Stops a sleeper's deadline and its file from waking it.
#[inline]
pub fn cancel(k: &impl Scheduling, thread: Ref<Thread>) {
    cancel_deadline(k, thread);
    uintr::unwatch(k, thread);
}

#[inline(always)]
fn cancel_deadline(k: &impl Scheduling, thread: Ref<Thread>) {
    if thread.deadline.time.get().is_some() {
        k.scheduler_at(thread.core()).timer.deadlines.remove(thread);
    }
}

/// Wakes the sleepers of this core that have a vector pending.
#[inline(never)]
pub fn wake_pending(k: &impl Scheduling) {
    uintr::update_watch(k, |thread| end(k, thread));
}
