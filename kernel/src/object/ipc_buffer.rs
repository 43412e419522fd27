//! A thread's IPC buffer.

use core::mem::offset_of;
use rel4_sys::extension::ring::Word;
use rel4_sys::message::{IpcBuffer, MAX_CAPS, MAX_WORDS};

/// An [`IpcBuffer`] as the kernel sees it: user space may write to it at any time.
#[repr(C, align(1024))]
pub struct SharedBuffer {
    tag: Word,
    pub words: [Word; MAX_WORDS],
    user_data: Word,
    pub caps_or_badges: [Word; MAX_CAPS],
    pub receive_cnode: Word,
    pub receive_index: Word,
    pub receive_depth: Word,
}

const _: () = {
    assert!(offset_of!(SharedBuffer, words) == offset_of!(IpcBuffer, words));
    assert!(offset_of!(SharedBuffer, caps_or_badges) == offset_of!(IpcBuffer, caps_or_badges));
    assert!(offset_of!(SharedBuffer, receive_depth) == offset_of!(IpcBuffer, receive_depth));
};
