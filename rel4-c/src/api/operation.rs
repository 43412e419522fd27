//! Plain seL4 IPC through operations.

use super::entry::prepare;
use crate::entry::{Entry, Work};
use crate::operations::Operation;
use crate::ring::Ring;
use core::ptr;
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_CAPS, MAX_WORDS, MessageInfo};

/// # Safety
/// As for the functions of the interface.
unsafe fn start(sqe: *mut Entry, operation: *mut Operation, label: Label, target: usize) {
    let operation = operation.addr();
    // SAFETY: the caller's promise is the same. The ring checks the operation's address.
    unsafe {
        prepare(sqe, |_| {
            Ok(Work::Operation {
                operation,
                label,
                target,
            })
        })
    }
}

/// The operation with this index. One entry at a time can use it. From `config.operations` up it gives
/// spare memory, so the program can write its message, and the entry fails with
/// `REL4_ERROR_NO_SUCH_OPERATION`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_get_operation(ring: *mut Ring, index: usize) -> *mut Operation {
    // SAFETY: the caller vouches for the ring.
    let ring = unsafe { ring.as_ref() };
    ring.map_or(ptr::null_mut(), |ring| ring.operations().get(index))
}

/// The tag of a message with `length` words and `caps` extra capabilities. Larger counts than 120 and 3
/// are cut down to those.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_tag(label: usize, caps: usize, length: usize) -> usize {
    MessageInfo::new(label, caps.min(MAX_CAPS), length.min(MAX_WORDS)).0
}

/// The label in a tag.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_tag_label(tag: usize) -> usize {
    MessageInfo(tag).label()
}

/// The number of extra capabilities in a tag.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_tag_caps(tag: usize) -> usize {
    MessageInfo(tag).caps()
}

/// The number of words in a tag.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_tag_length(tag: usize) -> usize {
    MessageInfo(tag).length()
}

/// `seL4_Call` with the operation's message, which the reply overwrites. The endpoint's capability needs
/// Write, and Grant or GrantReply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_call(
    sqe: *mut Entry,
    operation: *mut Operation,
    endpoint: usize,
) {
    // SAFETY: the caller vouches for the entry.
    unsafe { start(sqe, operation, Label::OperationCall, endpoint) }
}

/// `seL4_Send` with the operation's message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_send(
    sqe: *mut Entry,
    operation: *mut Operation,
    endpoint: usize,
) {
    // SAFETY: the caller vouches for the entry.
    unsafe { start(sqe, operation, Label::OperationSend, endpoint) }
}

/// `seL4_Recv` into the operation, which then holds the right to reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_recv(
    sqe: *mut Entry,
    operation: *mut Operation,
    endpoint: usize,
) {
    // SAFETY: the caller vouches for the entry.
    unsafe { start(sqe, operation, Label::OperationRecv, endpoint) }
}

/// `seL4_Reply` with the operation's message, to the call that it has received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_reply(sqe: *mut Entry, operation: *mut Operation) {
    // SAFETY: the caller vouches for the entry.
    unsafe { start(sqe, operation, Label::OperationReply, 0) }
}

/// `seL4_ReplyRecv`: that reply, and then the next receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_reply_recv(
    sqe: *mut Entry,
    operation: *mut Operation,
    endpoint: usize,
) {
    // SAFETY: the caller vouches for the entry.
    unsafe { start(sqe, operation, Label::OperationReplyRecv, endpoint) }
}

/// `seL4_Wait` on a notification that is bound to no thread. The operation gets the badge.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_wait(
    sqe: *mut Entry,
    operation: *mut Operation,
    notification: usize,
) {
    // SAFETY: the caller vouches for the entry.
    unsafe { start(sqe, operation, Label::OperationRecv, notification) }
}
