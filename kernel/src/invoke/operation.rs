//! The invocations of an operation.

use super::{
    DONE, ILLEGAL, Invocation, Outcome, Reply, invalid_argument, invalid_cap, require,
    require_range,
};
use crate::abi;
use crate::ipc::{self, Bound, Party, SendMode};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::lookup::ExtraCaps;
use crate::object::memory;
use crate::object::operation::Operation;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::scheduler::preemption::{self, Work};
use rel4_sys::extension::operation::{Status, TOKENS};
use rel4_sys::label::Label;
use rel4_sys::message::REGISTER_WORDS;
use rel4_sys::object::Rights;

const BIND: usize = abi::number(Label::OperationBind);
const CALL: usize = abi::number(Label::OperationCall);
const SEND: usize = abi::number(Label::OperationSend);
const RECV: usize = abi::number(Label::OperationRecv);
const REPLY: usize = abi::number(Label::OperationReply);
pub const REPLY_RECV: usize = abi::number(Label::OperationReplyRecv);
const CANCEL: usize = abi::number(Label::OperationCancel);

#[inline(always)]
pub fn invoke(k: &Kernel, call: &Invocation<'_>, operation: Ref<Operation>) -> Outcome {
    match call.label {
        CALL | SEND | RECV | REPLY_RECV => {
            let [target] = call.words()?;
            require(
                start(k, call.caller, operation, call.label, target),
                ILLEGAL,
            )?;
            Ok(Reply::Started)
        }
        // A copy goes in, for the reason given in `perform`.
        _ => invoke_other(k, &Invocation { ..*call }, operation),
    }
}

#[inline(never)]
fn invoke_other(k: &Kernel, call: &Invocation<'_>, operation: Ref<Operation>) -> Outcome {
    match call.label {
        REPLY => {
            let is_ready = operation.buffer.get().is_some() && !operation.is_waiting();
            require(is_ready, ILLEGAL)?;
            reply(k, call.caller, operation);
            Ok(Reply::Started)
        }
        BIND => bind(call, operation),
        CANCEL => {
            ipc::cancel(k, operation, Status::Cancelled);
            DONE
        }
        _ => Err(ILLEGAL),
    }
}

/// False if the operation cannot be started.
#[inline(never)]
fn start(
    k: &Kernel,
    caller: Ref<Thread>,
    operation: Ref<Operation>,
    label: usize,
    target: usize,
) -> bool {
    if operation.is_waiting() {
        return false;
    }
    if label == REPLY_RECV {
        reply(k, caller, operation);
    }
    let Some(bound) = Bound::for_owner(operation) else {
        // Its owner may have ended while the request was in another thread's syscall buffer.
        if let Some(buffer) = operation.buffer.get().filter(|buffer| buffer.is_pending()) {
            buffer.badge.set(0);
            buffer.set_status(Status::Cancelled);
        }
        return false;
    };
    // Another thread may have withdrawn the request while it was in a syscall buffer.
    if !bound.is_pending() {
        return false;
    }
    match caller.find(target) {
        None => refuse(k, bound),
        Some(slot) if label == CALL => send(k, bound, slot.cap(), SendMode::Call),
        Some(slot) if label == SEND => send(k, bound, slot.cap(), SendMode::Blocking),
        Some(slot) => receive(k, bound, slot.cap()),
    }
    charge_for_message(k, bound);
    true
}

/// A batch of long messages takes several times as long as one of other requests.
#[inline(always)]
fn charge_for_message(k: &Kernel, operation: Bound) {
    let length = operation.info().length();
    if length > REGISTER_WORDS {
        preemption::charge(k, Work::copying(length));
    }
}

#[inline(always)]
fn reply(k: &Kernel, caller: Ref<Thread>, operation: Ref<Operation>) {
    if let Some(sender) = Bound::for_thread(operation, caller) {
        charge_for_message(k, sender);
        ipc::reply(k, sender, operation.reply_slot());
    }
}

#[inline(always)]
fn send(k: &Kernel, sender: Bound, target: Cap, mode: SendMode) {
    let has_its_caps = || {
        let count = sender.info().caps();
        count == 0 || ExtraCaps::in_buffer(sender.thread(), sender.send_buffer(), count).is_ok()
    };
    match target {
        Cap::Endpoint {
            rights,
            endpoint,
            badge,
        } if rights.allow(Rights::WRITE) && has_its_caps() => {
            ipc::send(k, sender, endpoint, badge, rights, mode);
        }
        _ => refuse(k, sender),
    }
}

#[inline(always)]
fn receive(k: &Kernel, receiver: Bound, target: Cap) {
    match target {
        Cap::Endpoint {
            rights, endpoint, ..
        } if rights.allow(Rights::READ) => {
            ipc::drop_reply(k, receiver.operation.reply_slot());
            ipc::take_or_wait(k, receiver, endpoint, rights.allow(Rights::GRANT));
        }
        Cap::Notification {
            rights,
            notification,
            ..
        } if rights.allow(Rights::READ) && notification.bound.get().is_none() => {
            ipc::wait_as_operation(k, receiver, notification);
        }
        _ => refuse(k, receiver),
    }
}

/// Where a trap would have been a fault.
#[cold]
fn refuse(k: &Kernel, operation: Bound) {
    operation.end(k, Status::Refused);
}

/// Makes the caller the owner. An operation that waits keeps its place.
fn bind(call: &Invocation<'_>, operation: Ref<Operation>) -> Outcome {
    let [token, badge, offset] = call.words()?;
    let [source] = call.caps()?;
    require_range(token, 0, TOKENS - 1)?;
    let frame = source.cap();
    let is_usable = matches!(
        frame,
        Cap::Frame { device: false, rights, .. } if rights.allow(Rights::READ_WRITE)
    );
    require(is_usable, invalid_cap(1))?;
    let buffer = memory::operation_buffer(frame, offset).ok_or(invalid_argument(2))?;
    require(call.caller.buffer.exists(), ILLEGAL)?;

    // A plain copy that was never mapped, so there is nothing more to undo.
    operation.frame_slot().clear();
    (operation.frame_slot()).insert_copy(frame.with_mapping(None), source);
    operation.buffer.set(Some(buffer));
    operation.token.set(token as u16);
    operation.badge.set(badge);
    operation.set_owner(Some(call.caller));
    DONE
}
