//! Copying a message from one side to the other.

use super::party::Party;
use crate::abi::IS_MCS;
use crate::object::cap::Cap;
use crate::object::lookup::{ExtraCaps, find_empty};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::Thread;
use core::cell::Cell;
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::fault::{self, Fault, FaultLabel};
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::object::Rights;

/// Delivers the sender's message, or its fault.
#[inline(always)]
pub fn transfer(
    sender: impl Party,
    receiver: impl Party,
    endpoint: Option<Ref<WaitQueue>>,
    badge: usize,
    rights: Rights,
) {
    let sent = sender.info();
    let info = if sender.fault().is_some() {
        store_report(sender.thread(), receiver)
    } else if rights.contains(Rights::GRANT) && sent.caps() != 0 {
        copy_with_caps(sender, receiver, endpoint, sent)
    } else {
        copy_message(sender, receiver, sent)
    };
    receiver.set_received(badge, info);
}

/// Copies the words of the message that `info` describes, and describes what arrived.
#[inline(always)]
pub fn copy_message(sender: impl Party, receiver: impl Party, info: MessageInfo) -> MessageInfo {
    let mut length = info.length();
    for index in 0..REGISTER_WORDS {
        if index < length {
            receiver.set_first_word(index, sender.first_word(index));
        }
    }
    if length > REGISTER_WORDS {
        match (sender.send_buffer(), receiver.receive_buffer()) {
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

#[inline(never)]
fn copy_with_caps(
    sender: impl Party,
    receiver: impl Party,
    through: Option<Ref<WaitQueue>>,
    sent: MessageInfo,
) -> MessageInfo {
    let caps = ExtraCaps::in_buffer(sender.thread(), sender.send_buffer(), sent.caps());
    let slots = caps.as_ref().map_or(&[][..], ExtraCaps::slots);
    let info = copy_message(sender, receiver, sent);
    match receiver.receive_buffer() {
        Some(buffer) => transfer_caps(slots, receiver.thread(), &buffer, through, info),
        None => info,
    }
}

/// The words of the message that `info` describes, as far as they can be read.
#[inline(always)]
pub fn words(sender: impl Party, info: MessageInfo) -> impl Iterator<Item = usize> {
    let buffer = sender.send_buffer();
    (0..info.length()).map_while(move |index| match index {
        ..REGISTER_WORDS => Some(sender.first_word(index)),
        _ => Some(buffer?.words[index].get()),
    })
}

/// Stores the words of a message, and returns how many there was room for.
#[inline]
pub fn store_message(receiver: impl Party, words: impl IntoIterator<Item = usize>) -> usize {
    let mut length = 0;
    for word in words {
        match (length, receiver.receive_buffer()) {
            (..REGISTER_WORDS, _) => receiver.set_first_word(length, word),
            (_, Some(buffer)) => buffer.words[length].set(word),
            (_, None) => break,
        }
        length += 1;
    }
    length
}

/// Delivers capabilities until one cannot be, and adds those that arrived to `info`.
#[inline(never)]
fn transfer_caps(
    slots: &[Ref<Slot>],
    receiver: Ref<Thread>,
    buffer: &SharedIpcBuffer,
    through: Option<Ref<WaitQueue>>,
    info: MessageInfo,
) -> MessageInfo {
    let mut destination = receive_slot(receiver, buffer);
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

fn receive_slot(receiver: Ref<Thread>, buffer: &SharedIpcBuffer) -> Option<Ref<Slot>> {
    let root = receiver.find(buffer.receive_cnode.get())?.cap();
    find_empty(root, buffer.receive_index.get(), buffer.receive_depth.get()).ok()
}

/// Gives `handler` the words that describe the fault of `thread`.
#[inline(never)]
pub(super) fn store_report(thread: Ref<Thread>, handler: impl Party) -> MessageInfo {
    let fault = thread.fault.get().expect("the thread has faulted");
    store_report_of(fault, thread, handler)
}

/// The same where the fault is known, so that only its own words are stored.
#[inline(always)]
pub(super) fn store_report_of(
    fault: Fault,
    thread: Ref<Thread>,
    handler: impl Party,
) -> MessageInfo {
    let (mut info, mut words) =
        fault::report(fault, thread.context.fault_registers().map(Cell::get));
    if IS_MCS && let Some(label) = FaultLabel::from_raw(info.label()) {
        info = MessageInfo::new(handler.thread().abi().fault_number(label), 0, info.length());
        if label == FaultLabel::Timeout {
            store_message(handler, words.into_iter().take(info.length()));
            return info;
        }
    }
    // Its registers may have been written while it waited.
    words[0] = thread.context.pc();
    // Every other report fills the registers.
    (0..REGISTER_WORDS).for_each(|index| handler.set_first_word(index, words[index]));
    let Some(buffer) = handler.receive_buffer() else {
        return MessageInfo::new(info.label(), 0, REGISTER_WORDS);
    };
    for index in (REGISTER_WORDS..words.len()).take_while(|&index| index < info.length()) {
        buffer.words[index].set(words[index]);
    }
    info
}
