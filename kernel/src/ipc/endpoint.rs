//! Endpoints and replies.

use super::transfer::transfer;
use super::{Ipc, fault};
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, State, Thread};
use crate::scheduler::{self, Scheduling};
use rel4_sys::object::Rights;

/// What a sender waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum SendMode {
    /// Nothing: with no receiver, the message is dropped.
    NonBlocking,
    /// A receiver.
    Blocking,
    /// A receiver, and then its reply.
    Call,
}

/// Sends the current thread's message, or its fault.
pub fn send(
    k: &impl Scheduling,
    sender: Ref<Thread>,
    endpoint: Ref<WaitQueue>,
    badge: usize,
    rights: CapRights,
    mode: SendMode,
) {
    let call = mode == SendMode::Call;
    if let Some(receiver) = endpoint.threads.first()
        && let State::Receiving { grant, .. } = receiver.state.get()
    {
        endpoint.threads.remove(receiver);
        transfer(sender, receiver, Some(endpoint), badge, rights.get());
        scheduler::wake(k, receiver);
        if call {
            await_reply(sender, rights, receiver, grant);
            k.scheduler().request_reschedule();
        }
    } else if mode != SendMode::NonBlocking {
        endpoint.threads.push_back(sender);
        let state = State::Sending {
            call,
            rights,
            endpoint,
            badge,
        };
        scheduler::block(k, sender, state);
    }
}

/// `grant` is whether the reply to what arrives may carry capabilities.
pub fn receive(
    k: &impl Ipc,
    receiver: Ref<Thread>,
    endpoint: Ref<WaitQueue>,
    grant: bool,
    blocking: bool,
) {
    take_reply(receiver.slot(Role::Reply));
    if let Some(bits) = receiver.bound.get().and_then(|bound| bound.take()) {
        receiver.context.set_result(bits);
    } else if let Some(sender) = endpoint.threads.first()
        && let State::Sending {
            call,
            rights,
            badge,
            ..
        } = sender.state.get()
    {
        k.cancellation().remove_sender(endpoint, sender);
        transfer(sender, receiver, Some(endpoint), badge, rights.get());
        if call {
            await_reply(sender, rights, receiver, grant);
        } else {
            scheduler::wake(k, sender);
        }
    } else if blocking {
        endpoint.threads.push_back(receiver);
        scheduler::block(k, receiver, State::Receiving { grant, endpoint });
    } else {
        receiver.context.set_result(0);
    }
}

/// Answers the call whose reply capability is in `slot`, if there is one.
pub fn reply(k: &impl Scheduling, sender: Ref<Thread>, slot: Ref<Slot>) {
    let Some((caller, grant)) = take_reply(slot) else {
        return;
    };
    if caller.fault.get().is_some() {
        fault::answer(k, sender, caller);
    } else {
        let rights = if grant {
            Rights::GRANT
        } else {
            Rights::empty()
        };
        transfer(sender, caller, None, 0, rights);
        scheduler::wake(k, caller);
    }
}

/// Empties a slot that holds a reply capability or nothing, and returns what it held.
#[inline]
pub fn take_reply(slot: Ref<Slot>) -> Option<(Ref<Thread>, bool)> {
    let Cap::Reply { caller, grant } = slot.cap() else {
        return None;
    };
    slot.update(Cap::Null);
    caller.reply_slot.set(None);
    Some((caller, grant))
}

/// Blocks `caller`, and gives `receiver`, who has none, the capability to answer it.
#[inline(always)]
pub(super) fn grant_reply(caller: Ref<Thread>, receiver: Ref<Thread>, grant: bool) {
    receiver
        .own_slot(Role::Reply)
        .update(Cap::Reply { grant, caller });
    caller.reply_slot.set(Some(receiver.slot(Role::Reply)));
    caller.state.set(State::AwaitingReply);
}

/// A caller that may not be answered stops.
fn await_reply(caller: Ref<Thread>, rights: CapRights, receiver: Ref<Thread>, grant: bool) {
    if rights.allow_reply() {
        grant_reply(caller, receiver, grant);
    } else {
        caller.context.rewind();
        caller.state.set(State::Inactive);
    }
}
