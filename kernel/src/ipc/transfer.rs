//! Copying a message from one thread to another.

use crate::object::cap::Cap;
use crate::object::ipc_buffer::SharedBuffer;
use crate::object::lookup::{ExtraCaps, find_empty};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use core::cell::Cell;
use rel4_sys::fault::{Access, Fault, FaultLabel};
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::object::Rights;

/// Delivers the sender's message, or its fault.
pub fn transfer(
    sender: Ref<Thread>,
    receiver: Ref<Thread>,
    endpoint: Option<Ref<WaitQueue>>,
    badge: usize,
    rights: Rights,
) {
    let info = if let Some(fault) = sender.fault.get() {
        store_report(sender, fault, receiver)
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

/// The registers after the pc that a fault reports, and that its reply may overwrite.
pub fn fault_registers(thread: &Thread, fault: Fault) -> impl Iterator<Item = &Cell<usize>> {
    thread
        .context
        .fault_registers(matches!(fault, Fault::UnknownSyscall { .. }))
}

/// Gives `handler` the words that describe the fault of `thread`.
#[cold]
fn store_report(thread: Ref<Thread>, fault: Fault, handler: Ref<Thread>) -> MessageInfo {
    let pc = thread.context.pc();
    let exposed = fault_registers(&thread, fault).map(Cell::get);
    let registers = [pc].into_iter().chain(exposed);
    let (label, length) = match fault {
        Fault::Capability {
            cptr,
            receiving,
            failure,
            ..
        } => {
            let (details, count) = failure.encode();
            let words = [pc, cptr, receiving.into()].into_iter();
            let words = words.chain(details.into_iter().take(count));
            (FaultLabel::Capability, handler.store_message(words))
        }
        Fault::UnknownSyscall { number, .. } => {
            let words = registers.chain([number.cast_unsigned()]);
            (FaultLabel::UnknownSyscall, handler.store_message(words))
        }
        Fault::UserException { cause, .. } => {
            let words = registers.chain([cause, 0]);
            (FaultLabel::UserException, handler.store_message(words))
        }
        Fault::Memory {
            address, access, ..
        } => {
            let words = [
                pc,
                address,
                (access == Access::Fetch).into(),
                access as usize,
            ];
            (FaultLabel::Memory, handler.store_message(words))
        }
        _ => unreachable!("the kernel raises no {fault:?}"),
    };
    MessageInfo::new(label as usize, 0, length)
}
