//! The syscalls that print.
#![allow(unsafe_code)]

use super::{Invocation, direct, drain};
use crate::base::facts;
use core::fmt::{self, Write};
use rel4_sys::extension::MAX_CONSOLE_BYTES;
use rel4_sys::extension::syscall_buffer::request;
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap;
use zerocopy::IntoBytes;

/// The requests that print `bytes` through the ring. They are not for a trap.
pub fn requests(bytes: &[u8]) -> impl Iterator<Item = Invocation<0, { request::MAX_WORDS }>> {
    bytes.chunks(request::MAX_CONSOLE_BYTES).map(|piece| {
        let mut words = [0; request::MAX_WORDS];
        words[0] = piece.len();
        words[1..].as_mut_bytes()[..piece.len()].copy_from_slice(piece);
        // SAFETY: it only prints, and slot 0 is always empty.
        unsafe { Invocation::new(0, Label::ConsoleWrite, [], words) }
    })
}

/// Carries out by a trap a request that was meant for the ring.
#[cold]
pub(super) fn write_request(words: &[usize; request::MAX_WORDS]) {
    Output::new().push(&words[1..].as_bytes()[..words[0]]);
}

/// Gathers bytes, so that one syscall prints them. It prints what is left when it is dropped.
pub struct Output {
    words: [usize; MAX_WORDS],
    length: usize,
}

impl Output {
    pub fn new() -> Self {
        Self {
            words: [0; _],
            length: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.length == MAX_CONSOLE_BYTES {
                self.flush();
            }
            self.words.as_mut_bytes()[self.length] = byte;
            self.length += 1;
        }
    }

    fn flush(&mut self) {
        let length = core::mem::take(&mut self.length);
        drain();
        if facts::has_extensions() {
            let words = &self.words[..length.div_ceil(size_of::<usize>())];
            let info = MessageInfo::new(length, 0, words.len());
            // SAFETY: the call only prints.
            unsafe { direct::exchange(Syscall::ConsoleWrite, 0, info, &[], words) };
        } else {
            self.words.as_bytes()[..length]
                .iter()
                .copied()
                .for_each(trap::put_char);
        }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
