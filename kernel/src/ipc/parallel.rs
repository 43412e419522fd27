//! When a syscall may take the [fast path](super::fastpath) while its core only shares the lock.
//!
//! That is so between two plain threads of the core, if neither has a worker queued. The fast path then
//! touches only those two, their core and the endpoint. These checks read only what no other sharer changes.

use super::fastpath::require;
use crate::object::cap::Cap;
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::{Role, Thread, Worker};
use crate::object::waiter::{Object, Waiter};

/// The endpoint that a Call or a ReplyRecv names.
#[inline(always)]
pub fn endpoint_of(thread: Ref<Thread>) -> Option<Ref<WaitQueue>> {
    match first_argument(thread)? {
        Cap::Endpoint { endpoint, .. } => Some(endpoint),
        _ => None,
    }
}

/// For a Call on an endpoint that the caller has locked.
#[inline(always)]
pub fn may_call(client: Ref<Thread>, endpoint: Ref<WaitQueue>) -> Option<()> {
    require_pair(client, thread_of(endpoint.waiters.first()?)?)
}

/// For a ReplyRecv.
#[inline(always)]
pub fn may_reply(server: Ref<Thread>) -> Option<()> {
    match server.own_slot(Role::Reply).cap() {
        Cap::Reply { caller, .. } => require_pair(server, thread_of(caller)?),
        _ => None,
    }
}

/// For a Sleep that signals a peer.
#[inline(always)]
pub fn may_signal(sleeper: Ref<Thread>) -> Option<()> {
    match first_argument(sleeper)? {
        Cap::Notification { notification, .. } => require_pair(sleeper, notification.bound.get()?),
        _ => None,
    }
}

#[inline(always)]
fn first_argument(thread: Ref<Thread>) -> Option<Cap> {
    let slot = thread.find_in_root(thread.context.argument(0))?;
    (!slot.holds_frame()).then(|| slot.cap())
}

#[inline(always)]
fn thread_of(waiter: Ref<Waiter>) -> Option<Ref<Thread>> {
    match waiter.object() {
        Object::Thread(thread) => Some(thread),
        Object::Operation(_) => None,
    }
}

#[inline(always)]
fn require_pair(current: Ref<Thread>, peer: Ref<Thread>) -> Option<()> {
    let is_plain = |thread: Ref<Thread>| {
        thread.buffer.worker.get() == Worker::Unqueued && !thread.is_attached()
    };
    require(peer.core() == current.core() && is_plain(current) && is_plain(peer))
}
