//! Endpoints and replies.
//!
//! The end of an operation signals its owner, which may be the other side. So a thread that leaves
//! a queue gets its next state before an operation ends.

use super::operation::Bound;
use super::party::Party;
use super::transfer::transfer;
use super::{Ipc, fault};
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{State, Thread};
use crate::object::waiter::{Object, Waiter};
use crate::scheduler::Scheduling;
use rel4_sys::extension::operation::Status;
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

/// Evaluates `$body` with the waiter as a [`Party`] of its own type.
macro_rules! as_party {
    ($waiter:expr, |$party:ident| $body:expr) => {
        match $waiter.object() {
            Object::Thread($party) => $body,
            Object::Operation(operation) => {
                let $party = Bound::waiting(operation);
                $body
            }
        }
    };
}

/// Sends the message of the current thread or of an operation, or the thread's fault.
#[inline(always)]
pub fn send(
    k: &impl Scheduling,
    sender: impl Party,
    endpoint: Ref<WaitQueue>,
    badge: usize,
    rights: CapRights,
    mode: SendMode,
) {
    let call = mode == SendMode::Call;
    if let Some(first) = endpoint.waiters.first()
        && let State::Receiving { grant, .. } = first.state()
    {
        endpoint.waiters.remove_first(first);
        as_party!(first, |receiver| {
            transfer(sender, receiver, Some(endpoint), badge, rights.get());
            // Before the receiver's end is reported, since its owner may be on another core.
            if call && rights.allow_reply() {
                grant_reply(sender, receiver, grant);
            }
            receiver.succeed(k);
        });
        if !call {
            return sender.succeed_at_once(k);
        } else if !rights.allow_reply() {
            sender.stay_unanswered(k);
        }
    } else if mode == SendMode::NonBlocking {
        return;
    } else {
        endpoint.waiters.push_back(sender.as_waiter());
        sender.set_state(State::Sending {
            call,
            rights,
            endpoint,
            badge,
        });
    }
    sender.start_waiting(k);
}

/// The current thread's Recv. `grant` is whether the reply to what arrives may carry capabilities.
#[inline(always)]
pub fn receive(
    k: &impl Ipc,
    receiver: Ref<Thread>,
    endpoint: Ref<WaitQueue>,
    grant: bool,
    blocking: bool,
) {
    drop_reply(k, receiver.reply_slot());
    if let Some(bits) = receiver.bound.get().and_then(|bound| bound.take()) {
        receiver.context.set_result(bits);
    } else if blocking || endpoint.has_sender() {
        take_or_wait(k, receiver, endpoint, grant);
    } else {
        receiver.context.set_result(0);
    }
}

/// Receives the first message, or else waits for one. The receiver holds no reply capability.
#[inline(always)]
pub fn take_or_wait(k: &impl Ipc, receiver: impl Party, endpoint: Ref<WaitQueue>, grant: bool) {
    if let Some(first) = endpoint.waiters.first()
        && let State::Sending {
            call,
            rights,
            badge,
            ..
        } = first.state()
    {
        k.cancellation().remove_sender(endpoint, first);
        as_party!(first, |sender| {
            transfer(sender, receiver, Some(endpoint), badge, rights.get());
            if !call {
                sender.succeed(k);
            } else if rights.allow_reply() {
                grant_reply(sender, receiver, grant);
            } else {
                sender.stay_unanswered(k);
            }
        });
        receiver.succeed_at_once(k);
    } else {
        endpoint.waiters.push_back(receiver.as_waiter());
        receiver.set_state(State::Receiving { grant, endpoint });
        receiver.start_waiting(k);
    }
}

/// Answers the call whose reply capability is in `slot`, if there is one.
#[inline(always)]
pub fn reply(k: &impl Scheduling, sender: impl Party, slot: Ref<Slot>) {
    let Some((caller, grant)) = take_reply(slot) else {
        return;
    };
    as_party!(caller, |caller| if caller.fault().is_some() {
        fault::answer(k, sender, caller.thread());
    } else {
        let rights = if grant {
            Rights::GRANT
        } else {
            Rights::empty()
        };
        transfer(sender, caller, None, 0, rights);
        caller.succeed(k);
    });
}

/// Deletes a reply capability, if the slot holds one. As in seL4, a thread that called waits on.
#[inline]
pub fn drop_reply(k: &impl Scheduling, slot: Ref<Slot>) {
    #[cold]
    fn end(k: &impl Scheduling, caller: Ref<Waiter>) {
        if let Object::Operation(operation) = caller.object() {
            Bound::waiting(operation).end(k, Status::Unanswered);
        }
    }

    if let Some((caller, _)) = take_reply(slot) {
        end(k, caller);
    }
}

/// Empties a slot that holds a reply capability or nothing, and returns what it held.
#[inline]
pub(super) fn take_reply(slot: Ref<Slot>) -> Option<(Ref<Waiter>, bool)> {
    let Cap::Reply { caller, grant } = slot.cap() else {
        return None;
    };
    slot.update(Cap::Null);
    caller.reply_slot.set(None);
    Some((caller, grant))
}

/// Makes `caller` wait, and gives `receiver`, who has none, the capability to answer it.
#[inline(always)]
pub(super) fn grant_reply(caller: impl Party, receiver: impl Party, grant: bool) {
    let (slot, waiter) = (receiver.reply_slot(), caller.as_waiter());
    slot.update(Cap::Reply {
        grant,
        caller: waiter,
    });
    waiter.reply_slot.set(Some(slot));
    caller.set_state(State::AwaitingReply);
}
