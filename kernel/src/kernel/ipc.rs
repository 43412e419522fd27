//! Endpoints and replies.

use super::Kernel;

use super::syscall::{ExtraCaps, Patience};
use crate::object::cap::{Cap, CapRights};
use crate::object::context::SharedBuffer;
use crate::object::context::register::A0;
use crate::object::lookup::find_empty;
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, State, Thread};
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::object::Rights;

impl Kernel {
    /// Sends the current thread's message, or its fault.
    pub(super) fn send(
        &self,
        sender: Ref<Thread>,
        endpoint: Ref<WaitQueue>,
        badge: usize,
        rights: CapRights,
        patience: Patience,
    ) {
        let call = patience == Patience::Reply;
        if let Some(receiver) = endpoint.threads.first()
            && let State::Receiving { grant, .. } = receiver.state.get()
        {
            endpoint.threads.remove(receiver);
            transfer(sender, receiver, Some(endpoint), badge, rights.get());
            self.wake(receiver);
            if call {
                await_reply(sender, rights, receiver, grant);
                self.core.reschedule.set(true);
            }
        } else if patience != Patience::Nothing {
            endpoint.threads.push_back(sender);
            let state = State::Sending {
                call,
                rights,
                endpoint,
                badge,
            };
            self.block(sender, state);
        }
    }

    /// `grant` is whether the reply to what arrives may carry capabilities.
    pub(super) fn receive(
        &self,
        receiver: Ref<Thread>,
        endpoint: Ref<WaitQueue>,
        grant: bool,
        blocking: bool,
    ) {
        take_reply(receiver.slot(Role::Reply));
        if let Some(bits) = receiver.bound.get().and_then(|bound| bound.take()) {
            receiver.context.set(A0, bits);
        } else if let Some(sender) = endpoint.threads.first()
            && let State::Sending {
                call,
                rights,
                badge,
                ..
            } = sender.state.get()
        {
            self.remove_sender(endpoint, sender);
            transfer(sender, receiver, Some(endpoint), badge, rights.get());
            if call {
                await_reply(sender, rights, receiver, grant);
            } else {
                self.wake(sender);
            }
        } else if blocking {
            endpoint.threads.push_back(receiver);
            self.block(receiver, State::Receiving { grant, endpoint });
        } else {
            receiver.context.set(A0, 0);
        }
    }

    /// Answers the call whose reply capability is in `slot`, if there is one.
    pub(super) fn reply(&self, sender: Ref<Thread>, slot: Ref<Slot>) {
        let Some((caller, grant)) = take_reply(slot) else {
            return;
        };
        if caller.fault.get().is_some() {
            self.answer_fault(sender, caller);
        } else {
            let rights = if grant {
                Rights::GRANT
            } else {
                Rights::empty()
            };
            transfer(sender, caller, None, 0, rights);
            self.wake(caller);
        }
    }
}

/// Empties a slot that holds a reply capability or nothing, and returns what it held.
#[inline]
pub fn take_reply(slot: Ref<Slot>) -> Option<(Ref<Thread>, bool)> {
    let Cap::Reply { caller, grant } = slot.cap() else {
        return None;
    };
    slot.update(Cap::Null);
    caller.answered_from.set(None);
    Some((caller, grant))
}

/// Blocks `caller`, and gives `receiver`, who has none, the capability to answer it.
#[inline(always)]
pub fn grant_reply(caller: Ref<Thread>, receiver: Ref<Thread>, grant: bool) {
    let slot = receiver.slot(Role::Reply);
    slot.update(Cap::Reply { grant, caller });
    caller.answered_from.set(Some(slot));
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

fn transfer(
    sender: Ref<Thread>,
    receiver: Ref<Thread>,
    endpoint: Option<Ref<WaitQueue>>,
    badge: usize,
    rights: Rights,
) {
    let info = if let Some(fault) = sender.fault.get() {
        super::fault::store_report(sender, fault, receiver)
    } else if rights.contains(Rights::GRANT) && sender.context.info().caps() != 0 {
        let caps = ExtraCaps::of_message(sender);
        let slots = caps.as_ref().map_or(&[][..], ExtraCaps::slots);
        transfer_caps(slots, receiver, endpoint, copy_message(sender, receiver))
    } else {
        copy_message(sender, receiver)
    };
    receiver.context.receive(badge, info);
}

/// Copies the words of a message, and describes what arrived.
#[inline(always)]
pub fn copy_message(sender: Ref<Thread>, receiver: Ref<Thread>) -> MessageInfo {
    let info = sender.context.info();
    let mut length = info.length();
    for index in 0..REGISTER_WORDS {
        if index < length {
            receiver.context.words()[index].set(sender.context.words()[index].get());
        }
    }
    if length > REGISTER_WORDS {
        match (sender.send_buffer.get(), receiver.receive_buffer.get()) {
            (Some(from), Some(to)) => {
                for index in REGISTER_WORDS..length {
                    to.words[index].set(from.words[index].get());
                }
            }
            _ => length = REGISTER_WORDS,
        }
    }
    MessageInfo::new(info.label(), 0, length)
}

/// Delivers capabilities until one cannot be, and adds those that arrived to `info`.
#[inline(never)]
fn transfer_caps(
    slots: &[Ref<Slot>],
    receiver: Ref<Thread>,
    through: Option<Ref<WaitQueue>>,
    info: MessageInfo,
) -> MessageInfo {
    let Some(buffer) = receiver.receive_buffer.get() else {
        return info;
    };
    let mut destination = receive_slot(receiver, &buffer);
    let (mut arrived, mut unwrapped) = (0, 0);
    for &source in slots {
        if let Cap::Endpoint {
            endpoint, badge, ..
        } = source.cap()
            && through == Some(endpoint)
        {
            buffer.caps_or_badges[arrived].set(badge);
            unwrapped |= 1 << arrived;
        } else if let (Some(slot), Ok(cap)) = (destination.take(), source.derive()) {
            slot.insert_copy(cap, source);
        } else {
            break;
        }
        arrived += 1;
    }
    MessageInfo::new(info.label(), arrived, info.length()).with_unwrapped(unwrapped)
}

fn receive_slot(receiver: Ref<Thread>, buffer: &SharedBuffer) -> Option<Ref<Slot>> {
    let root = receiver.find(buffer.receive_cnode.get())?.cap();
    find_empty(root, buffer.receive_index.get(), buffer.receive_depth.get()).ok()
}
