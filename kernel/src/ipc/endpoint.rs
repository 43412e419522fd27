//! Endpoints and replies.
//!
//! The end of an operation signals its owner, which may be the other side. So a thread that leaves
//! a queue gets its next state before an operation ends.

use super::operation::Bound;
use super::party::Party;
use super::transfer::transfer;
use super::{Ipc, donation, fault, overrun};
use crate::abi::IS_MCS;
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{State, Thread};
use crate::object::waiter::{Object, Waiter};
use crate::scheduler::Scheduling;
use rel4_sys::extension::operation::Status;
use rel4_sys::fault::Fault;
use rel4_sys::object::Rights;

/// What a sender waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum SendMode {
    /// Nothing: with no receiver, the message is dropped.
    NonBlocking,
    /// Nothing either, but a passive receiver gets the sender's scheduling context.
    Lending,
    /// A receiver.
    Blocking,
    /// A receiver, and then its reply.
    Call,
}

impl SendMode {
    #[inline(always)]
    pub fn blocks(self) -> bool {
        !(self == Self::NonBlocking || (IS_MCS && self == Self::Lending))
    }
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
    k: &impl Ipc,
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
        let is_answerable = rights.allow_reply() && can_reply(first);
        as_party!(first, |receiver| {
            transfer(sender, receiver, Some(endpoint), badge, rights.get());
            // Before the receiver's end is reported, since its owner may be on another core.
            if call && is_answerable {
                grant_reply(sender, receiver, grant);
            }
            receiver.succeed(k);
        });
        if IS_MCS && (mode == SendMode::Lending || (call && is_answerable)) {
            donation::lend(k, sender.as_waiter(), first, call);
        }
        if !call {
            return sender.succeed_at_once(k);
        } else if !is_answerable {
            sender.stay_unanswered(k);
        }
    } else if !mode.blocks() {
        return;
    } else {
        k.cancellation().add_waiter(endpoint, sender.as_waiter());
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
        if IS_MCS && let Some(bound) = receiver.bound.get() {
            donation::lend_for_signal(k, bound, receiver);
        }
    } else if blocking || endpoint.has_sender() {
        if IS_MCS && let Some(bound) = receiver.bound.get().filter(|_| blocking) {
            donation::give_back_to_signal(k, bound, receiver);
        }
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
            } else if rights.allow_reply() && can_reply(receiver.as_waiter()) {
                grant_reply(sender, receiver, grant);
                if IS_MCS {
                    donation::lend(k, first, receiver.as_waiter(), true);
                }
            } else {
                sender.stay_unanswered(k);
            }
        });
        receiver.succeed_at_once(k);
    } else {
        endpoint.waiters.add(receiver.as_waiter());
        receiver.set_state(State::Receiving { grant, endpoint });
        receiver.start_waiting(k);
    }
}

/// Answers the call whose reply capability is in `slot`, if there is one.
#[inline(always)]
pub fn reply(k: &impl Ipc, sender: impl Party, slot: Ref<Slot>) {
    let Some((caller, grant)) = take_reply(slot) else {
        return;
    };
    let had_timeout = IS_MCS
        && as_party!(caller, |caller| matches!(
            caller.fault(),
            Some(Fault::Timeout { .. })
        ));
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
    if IS_MCS && let Object::Thread(caller) = caller.object() {
        donation::give_back(k, caller);
        if !had_timeout {
            overrun::check_after_reply(k, caller);
        }
    }
}

/// Whether a receiver has a place for the right to answer. With the ABI of MCS, that is a reply object.
#[inline(always)]
fn can_reply(receiver: Ref<Waiter>) -> bool {
    !IS_MCS
        || match receiver.object() {
            Object::Thread(thread) => {
                !thread.uses_mcs_abi() || thread.mcs.reply_object.get().is_some()
            }
            Object::Operation(_) => true,
        }
}

/// Deletes a reply capability, if the slot holds one. A thread that called waits on, as in seL4 without MCS.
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
    let (slot, waiter) = (receiver.claim_reply_slot(), caller.as_waiter());
    slot.update(Cap::Reply {
        grant,
        caller: waiter,
    });
    waiter.reply_slot.set(Some(slot));
    caller.set_state(State::AwaitingReply);
}
