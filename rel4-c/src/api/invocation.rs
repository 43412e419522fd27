//! Invocations of kernel objects.

use super::entry::{copy_in, prepare};
use crate::entry::{Entry, Work};
use core::ptr;
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_CAPS, MessageInfo};

const _: () = assert!(request::MAX_WORDS + MAX_CAPS == crate::entry::REL4_MESSAGE_WORDS);

/// Any invocation of a kernel object, with a `REL4_LABEL_`, at most 10 words and at most 3 extra
/// capabilities. Both arrays are copied. The completion has the reply's words.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_invoke(
    sqe: *mut Entry,
    cptr: usize,
    label: usize,
    words: *const usize,
    word_count: usize,
    caps: *const usize,
    cap_count: usize,
) {
    // SAFETY: the caller vouches for the entry, and for both arrays with their counts.
    unsafe {
        prepare(sqe, |room| {
            let (for_words, for_caps) = room.split_at_mut(request::MAX_WORDS);
            copy_in(for_words, words, word_count)?;
            copy_in(for_caps, caps, cap_count)?;
            let info = MessageInfo::new(label, cap_count, word_count);
            Ok(Work::Invoke {
                cptr,
                info,
                named: None,
            })
        });
    }
}

/// # Safety
/// As for the functions of the interface.
unsafe fn invoke(sqe: *mut Entry, cptr: usize, label: Label, words: &[usize], caps: &[usize]) {
    let (info, named) = (MessageInfo::new(0, caps.len(), words.len()), Some(label));
    // SAFETY: the caller's promise is the same.
    unsafe {
        prepare(sqe, |room| {
            room[..words.len()].copy_from_slice(words);
            room[request::MAX_WORDS..][..caps.len()].copy_from_slice(caps);
            Ok(Work::Invoke { cptr, info, named })
        });
    }
}

/// `seL4_Untyped_Retype`, into the slots of `cnode` itself from `first_slot` on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_retype(
    sqe: *mut Entry,
    untyped: usize,
    object_type: usize,
    size_bits: usize,
    cnode: usize,
    first_slot: usize,
    count: usize,
) {
    let words = [object_type, size_bits, 0, 0, first_slot, count];
    // SAFETY: the caller vouches for the entry.
    unsafe { invoke(sqe, untyped, Label::UntypedRetype, &words, &[cnode]) }
}

/// `seL4_RISCV_Page_Map`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_page_map(
    sqe: *mut Entry,
    frame: usize,
    vspace: usize,
    address: usize,
    rights: usize,
    attributes: usize,
) {
    // SAFETY: the caller vouches for the entry.
    unsafe {
        invoke(
            sqe,
            frame,
            Label::PageMap,
            &[address, rights, attributes],
            &[vspace],
        )
    }
}

/// `seL4_RISCV_Page_Unmap`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_page_unmap(sqe: *mut Entry, frame: usize) {
    // SAFETY: the caller vouches for the entry.
    unsafe { invoke(sqe, frame, Label::PageUnmap, &[], &[]) }
}

/// `seL4_Signal`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_signal(sqe: *mut Entry, notification: usize) {
    // SAFETY: the caller vouches for the entry, and the arrays are empty.
    unsafe { rel4_prep_invoke(sqe, notification, 0, ptr::null(), 0, ptr::null(), 0) }
}
