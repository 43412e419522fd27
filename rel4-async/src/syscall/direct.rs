//! Messages by trap: the four register words, and the rest through the thread's IPC buffer.
#![allow(unsafe_code)]

use crate::runtime::context;
use rel4_sys::error::{KernelError, MAX_ERROR_WORDS};
use rel4_sys::message::{IpcBuffer, MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// Lends out the thread's IPC buffer. `access` must not make a syscall or allocate.
#[inline]
pub fn with_buffer<R>(access: impl FnOnce(&mut IpcBuffer) -> R) -> R {
    // SAFETY: the buffer is this thread's alone, and the kernel touches it only during a syscall.
    access(unsafe { &mut *context().ipc_buffer })
}

/// Makes a syscall with this message. Words beyond the registers come back in the IPC buffer.
#[inline(always)]
pub fn exchange(
    number: Syscall,
    first: usize,
    info: MessageInfo,
    caps: &[usize],
    words: &[usize],
) -> Registers {
    if !caps.is_empty() || words.len() > REGISTER_WORDS {
        with_buffer(|buffer| {
            copy(&mut buffer.caps_or_badges, caps);
            copy(
                &mut buffer.words[REGISTER_WORDS..],
                words.get(REGISTER_WORDS..).unwrap_or(&[]),
            );
        });
    }
    let words = core::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
    // SAFETY: the IPC buffer is not borrowed. The invocations that can break memory safety are
    // `unsafe` where the SDK offers them, and it uses them itself only on what it owns.
    unsafe { trap::syscall(number, Registers { first, info, words }) }
}

/// Copies the message that [`exchange`] has just received into `words`, as far as it fits.
#[inline(always)]
pub fn received(reply: &Registers, words: &mut [usize]) {
    copy(words, &reply.words);
    let length = reply.info.length().min(words.len());
    if length > REGISTER_WORDS {
        with_buffer(|buffer| {
            copy(
                &mut words[REGISTER_WORDS..length],
                &buffer.words[REGISTER_WORDS..],
            )
        });
    }
}

/// Invokes a kernel object, and returns the first word of its reply.
#[inline(always)]
pub fn invoke(
    cptr: usize,
    info: MessageInfo,
    caps: &[usize],
    words: &[usize],
) -> Result<usize, KernelError> {
    let reply = exchange(Syscall::Call, cptr, info, caps, words);
    match reply.info.label() {
        0 => Ok(reply.words[0]),
        _ => Err(error_in(&reply)),
    }
}

#[cold]
pub fn error_in(reply: &Registers) -> KernelError {
    let mut words = [0; MAX_ERROR_WORDS];
    received(reply, &mut words);
    decode_error(reply.info, words)
}

#[cold]
pub fn decode_error(info: MessageInfo, words: [usize; MAX_ERROR_WORDS]) -> KernelError {
    KernelError::decode(info.label(), words).unwrap_or(KernelError::IllegalOperation)
}

#[inline(always)]
fn copy(target: &mut [usize], source: &[usize]) {
    target
        .iter_mut()
        .zip(source)
        .for_each(|(target, source)| *target = *source);
}
