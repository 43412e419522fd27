//! A call and its reply, when the core can go straight to the thread that waits.
//!
//! Each function gives up with `None` before it changes anything. Otherwise it has the effect that
//! the general path would have had, once the caller finishes the hand-over.

use super::endpoint::grant_reply;
use super::transfer::copy_message;
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::{Role, State, Thread};
use crate::scheduler::{self, HandOver, Scheduling};
use rel4_sys::object::Rights;

#[inline(always)]
pub fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

#[inline(always)]
pub fn call(k: &impl Scheduling, client: Ref<Thread>) -> Option<HandOver> {
    let (endpoint, rights, badge) = named_endpoint(client)?;
    require(rights.allow(Rights::WRITE) && rights.allow_reply())?;
    let first = endpoint.waiters.first()?;
    let server = first.thread()?;
    let State::Receiving { grant, .. } = server.state.get() else {
        return None;
    };
    let hand_over = scheduler::may_hand_over(k, server)?;

    endpoint.waiters.remove_first(first);
    grant_reply(client, server, grant);
    deliver(client, server, badge);
    Some(hand_over)
}

#[inline(always)]
pub fn reply_receive(k: &impl Scheduling, server: Ref<Thread>) -> Option<HandOver> {
    let (endpoint, rights, _) = named_endpoint(server)?;
    let reply = server.own_slot(Role::Reply);
    let Cap::Reply { caller, .. } = reply.cap() else {
        return None;
    };
    let client = caller.thread()?;
    require(rights.allow(Rights::READ) && client.fault.get().is_none())?;
    require(!endpoint.has_sender())?;
    require(!server.has_signal())?;
    let hand_over = scheduler::may_hand_over(k, client)?;

    endpoint.waiters.push_back(server.waiter());
    reply.update(Cap::Null);
    caller.reply_slot.set(None);
    let grant = rights.allow(Rights::GRANT);
    server.state.set(State::Receiving { grant, endpoint });
    deliver(server, client, 0);
    Some(hand_over)
}

/// The endpoint that the thread names, if its message has no capabilities.
#[inline(always)]
fn named_endpoint(thread: Ref<Thread>) -> Option<(Ref<WaitQueue>, CapRights, usize)> {
    require(thread.context.info().caps() == 0)?;
    match thread.find(thread.context.argument(0))?.cap() {
        Cap::Endpoint {
            rights,
            endpoint,
            badge,
        } => Some((endpoint, rights, badge)),
        _ => None,
    }
}

#[inline(always)]
fn deliver(sender: Ref<Thread>, receiver: Ref<Thread>, badge: usize) {
    receiver.state.set(State::Runnable);
    receiver
        .context
        .receive(badge, copy_message(sender, receiver, sender.context.info()));
}
