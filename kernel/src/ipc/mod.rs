//! Endpoints, replies, notifications and faults.

pub mod cancellation;
mod endpoint;
pub mod fastpath;
pub mod fault;
mod notification;
mod transfer;

pub use endpoint::{SendMode, receive, reply, send, take_reply};
pub use notification::{signal, unbind, wait};

use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::scheduler::{Scheduling, sleep};
use cancellation::Cancellation;

/// Access to the state of IPC that lies in no object.
pub trait Ipc: Scheduling {
    fn cancellation(&self) -> &Cancellation;
}

/// Takes a blocked thread out of whatever it waits in. The caller gives it its next state.
pub fn stop_waiting(k: &impl Ipc, thread: Ref<Thread>) {
    match thread.state.get() {
        State::Inactive | State::Runnable => {}
        State::Sending { endpoint, .. } => k.cancellation().remove_sender(endpoint, thread),
        State::Receiving { endpoint, .. } => endpoint.threads.remove(thread),
        State::Waiting(notification) => notification.waiters.threads.remove(thread),
        State::AwaitingReply => {
            thread.reply_slot.get().and_then(take_reply);
        }
        State::Sleeping | State::AwaitingInterrupt => sleep::cancel(k, thread),
    }
}
