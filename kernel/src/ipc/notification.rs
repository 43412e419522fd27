//! Signals.

use super::donation;
use super::operation::Bound;
use super::party::Party;
use crate::abi::IS_MCS;
use crate::object::operation::Operation;
use crate::object::queue::Notification;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::object::waiter::Object;
use crate::scheduler::{self, Scheduling, sleep};
use crate::uintr;

#[inline(always)]
pub fn signal(k: &impl Scheduling, notification: Ref<Notification>, badge: usize) {
    if let Some(thread) = notification.bound.get() {
        signal_bound(k, notification, thread, badge);
    } else if let Some(waiter) = notification.queue.waiters.first() {
        notification.queue.waiters.remove_first(waiter);
        match waiter.object() {
            Object::Thread(thread) => deliver(k, notification, thread, badge),
            Object::Operation(operation) => deliver_to_operation(k, operation, badge),
        }
    } else {
        notification.post(badge);
    }
}

/// Only its own thread can wait on a bound notification.
#[inline(never)]
fn signal_bound(
    k: &impl Scheduling,
    notification: Ref<Notification>,
    thread: Ref<Thread>,
    badge: usize,
) {
    match thread.state.get() {
        State::Sleeping => sleep::cancel(k, thread),
        State::Waiting(own) if own == notification => own.queue.waiters.remove(thread.waiter()),
        // As in seL4, a signal to a notification that already holds one only adds its badge.
        State::Receiving { endpoint, .. }
            if !notification.is_signalled() || thread.is_attached() =>
        {
            endpoint.waiters.remove(thread.waiter());
        }
        _ if thread.is_attached() => return uintr::signal(thread, badge, false),
        _ => return notification.post(badge),
    }
    if thread.is_attached() {
        uintr::signal(thread, badge, true);
    }
    deliver(k, notification, thread, badge);
}

#[inline(always)]
fn deliver(
    k: &impl Scheduling,
    notification: Ref<Notification>,
    thread: Ref<Thread>,
    badge: usize,
) {
    thread.context.set_result(badge);
    scheduler::wake(k, thread);
    if IS_MCS {
        donation::lend_for_signal(k, notification, thread);
    }
}

/// The signal to its owner goes to a bound notification, on which no operation waits. So this
/// recurses no further.
#[inline(never)]
fn deliver_to_operation(k: &impl Scheduling, operation: Ref<Operation>, badge: usize) {
    let operation = Bound::waiting(operation);
    operation.set_badge(badge);
    operation.succeed(k);
}

/// Starts an operation's Wait on a notification that is bound to no thread.
#[inline(never)]
pub fn wait_as_operation(k: &impl Scheduling, operation: Bound, notification: Ref<Notification>) {
    if let Some(bits) = notification.take() {
        operation.set_badge(bits);
        operation.succeed_at_once(k);
    } else {
        notification.queue.waiters.add(operation.as_waiter());
        operation.set_state(State::Waiting(notification));
    }
}

#[inline]
pub fn wait(
    k: &impl Scheduling,
    thread: Ref<Thread>,
    notification: Ref<Notification>,
    blocking: bool,
) {
    match notification.take() {
        None if blocking => {
            notification.queue.waiters.add(thread.waiter());
            scheduler::block(k, thread, State::Waiting(notification));
            if IS_MCS {
                donation::give_back_to_signal(k, notification, thread);
            }
        }
        Some(bits) if IS_MCS => {
            thread.context.set_result(bits);
            donation::lend_for_signal(k, notification, thread);
        }
        bits => thread.context.set_result(bits.unwrap_or(0)),
    }
}

/// Unbinds a thread from its notification, if it has one.
pub fn unbind(thread: Ref<Thread>) {
    if let Some(notification) = thread.bound.take() {
        notification.bound.set(None);
    }
}
