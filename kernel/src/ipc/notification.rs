//! Signals.

use crate::object::queue::Notification;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::scheduler::{self, Scheduling, sleep};
use crate::uintr;

#[inline(always)]
pub fn signal(k: &impl Scheduling, notification: Ref<Notification>, badge: usize) {
    if let Some(thread) = notification.bound.get() {
        signal_bound(k, notification, thread, badge);
    } else if let Some(waiter) = notification.waiters.threads.first() {
        notification.waiters.threads.remove(waiter);
        deliver(k, waiter, badge);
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
    if let Some(file) = thread.file.get() {
        uintr::signal(thread.core(), file, badge);
    }
    match thread.state.get() {
        State::Sleeping => sleep::cancel(k, thread),
        State::Waiting(own) if own == notification => own.waiters.threads.remove(thread),
        // As in seL4, a signal to a notification that already holds one only adds its badge.
        State::Receiving { endpoint, .. }
            if !notification.is_signalled() || thread.is_attached() =>
        {
            endpoint.threads.remove(thread);
        }
        _ if thread.is_attached() => return,
        _ => return notification.post(badge),
    }
    deliver(k, thread, badge);
}

#[inline(always)]
fn deliver(k: &impl Scheduling, thread: Ref<Thread>, badge: usize) {
    thread.context.set_result(badge);
    scheduler::wake(k, thread);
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
            notification.waiters.threads.push_back(thread);
            scheduler::block(k, thread, State::Waiting(notification));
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
