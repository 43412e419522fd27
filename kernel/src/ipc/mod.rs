//! Endpoints, replies, notifications, faults and operations.

pub mod cancellation;
pub mod donation;
mod endpoint;
pub mod fastpath;
pub mod fault;
mod notification;
mod operation;
pub mod overrun;
pub mod parallel;
mod party;
pub mod passive;
mod transfer;

pub use endpoint::{SendMode, drop_reply, receive, reply, send, take_or_wait};
pub use notification::{signal, unbind, wait, wait_as_operation};
pub use operation::Bound;
pub use party::Party;
pub use transfer::{store_message, words};

use crate::abi::IS_MCS;
use crate::object::operation::Operation;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::object::waiter::Waiter;
use crate::scheduler::{Scheduling, sleep};
use cancellation::Cancellation;
use rel4_sys::extension::operation::Status;

/// Access to the state of IPC that lies in no object.
pub trait Ipc: Scheduling {
    fn cancellation(&self) -> &Cancellation;
}

/// Takes a blocked thread out of whatever it waits in. The caller gives it its next state.
pub fn stop_waiting(k: &impl Ipc, thread: Ref<Thread>) {
    match thread.state.get() {
        State::Sleeping | State::AwaitingInterrupt => sleep::cancel(k, thread),
        state => leave_queue(k, thread.waiter(), state),
    }
    if IS_MCS {
        donation::forget_loan(thread);
    }
}

/// Under MCS, gives a thread that waits in a queue the place of its new priority.
pub fn reorder(k: &impl Ipc, thread: Ref<Thread>) {
    let (waiter, state) = (thread.waiter(), thread.state.get());
    let queue = match state {
        // It must not slip out of the walk that is about to cancel it.
        State::Sending {
            endpoint, badge, ..
        } if k.cancellation().seeks(endpoint, badge) => return,
        State::Sending { endpoint, .. } | State::Receiving { endpoint, .. } => endpoint,
        State::Waiting(notification) => notification.part(|notification| &notification.queue),
        _ => return,
    };
    leave_queue(k, waiter, state);
    k.cancellation().add_waiter(queue, waiter);
}

/// Ends an operation with this status, if it waits.
pub fn cancel(k: &impl Ipc, operation: Ref<Operation>, status: Status) {
    if operation.is_waiting() {
        let (state, bound) = (operation.state.get(), Bound::waiting(operation));
        leave_queue(k, operation.waiter(), state);
        bound.set_badge(matches!(state, State::AwaitingReply).into());
        bound.end(k, status);
    }
}

/// Cancels an operation, and parts it from its owner.
pub fn disown(k: &impl Ipc, operation: Ref<Operation>) {
    cancel(k, operation, Status::Cancelled);
    operation.set_owner(None);
}

fn leave_queue(k: &impl Ipc, waiter: Ref<Waiter>, state: State) {
    match state {
        State::Sending { endpoint, .. } => k.cancellation().remove_sender(endpoint, waiter),
        State::Receiving { endpoint, .. } => endpoint.waiters.remove(waiter),
        State::Waiting(notification) => notification.queue.waiters.remove(waiter),
        State::AwaitingReply => {
            waiter.reply_slot.get().and_then(endpoint::take_reply);
        }
        _ => {}
    }
}
