//! Messages by trap: the four register words, and the rest through the thread's IPC buffer.
#![allow(unsafe_code)]

use crate::base::context;
use rel4_sys::error::{KernelError, MAX_ERROR_WORDS};
use rel4_sys::extension::{ALL_CORES, COUNTERS};
use rel4_sys::message::{IpcBuffer, MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall;
use rel4_sys::trap::{self, Registers};

/// The thread's IPC buffer.
///
/// # Safety
/// While the result is in use, the caller makes no syscall, takes no lock, does not allocate, and does
/// not call this again.
#[inline(always)]
pub unsafe fn ipc_buffer<'a>() -> &'a mut IpcBuffer {
    // SAFETY: the buffer is this thread's alone, and the caller rules out every other use of it.
    unsafe { &mut *context().ipc_buffer }
}

/// Makes a syscall with this message. Words beyond the registers come back in the IPC buffer.
///
/// # Safety
/// As for [`Invocation::new`](super::Invocation::new), whatever kind of capability `first` names.
#[inline(always)]
pub unsafe fn exchange(
    number: Syscall,
    first: usize,
    info: MessageInfo,
    caps: &[usize],
    words: &[usize],
) -> Registers {
    if !caps.is_empty() || words.len() > REGISTER_WORDS {
        // SAFETY: it is used only for these copies.
        let buffer = unsafe { ipc_buffer() };
        copy_to_buffer(&mut buffer.caps_or_badges, caps);
        let rest = words.get(REGISTER_WORDS..).unwrap_or(&[]);
        copy_to_buffer(&mut buffer.words[REGISTER_WORDS..], rest);
    }
    let word = |index| words.get(index).copied().unwrap_or(0);
    let words = [word(0), word(1), word(2), word(3)];
    // SAFETY: the IPC buffer is not borrowed, and the caller vouches for the message.
    unsafe { trap::syscall(number, Registers { first, info, words }) }
}

/// Copies the message that [`exchange`] has just received into `words`, as far as it fits.
#[inline(always)]
pub fn received(reply: &Registers, words: &mut [usize]) {
    copy(words, &reply.words);
    let length = reply.info.length().min(words.len());
    if length > REGISTER_WORDS {
        // SAFETY: it is used only for this copy.
        let rest = &unsafe { ipc_buffer() }.words[REGISTER_WORDS..];
        copy(&mut words[REGISTER_WORDS..length], rest);
    }
}

/// Invokes a kernel object, and returns the first word of its reply.
///
/// # Safety
/// As for [`exchange`].
#[inline(always)]
pub unsafe fn invoke(
    cptr: usize,
    info: MessageInfo,
    caps: &[usize],
    words: &[usize],
) -> Result<usize, KernelError> {
    // SAFETY: the caller's promise is the same.
    let reply = unsafe { exchange(Syscall::Call, cptr, info, caps, words) };
    match reply.info.label() {
        0 => Ok(reply.words[0]),
        _ => Err(error_in(&reply)),
    }
}

#[inline(always)]
pub fn error_in(reply: &Registers) -> KernelError {
    // Word by word, or a call that succeeds would put its registers in memory too.
    #[cold]
    #[inline(never)]
    fn decode(info: MessageInfo, a: usize, b: usize, c: usize, d: usize) -> KernelError {
        let (first, mut words) = (0, [0; MAX_ERROR_WORDS]);
        received(
            &Registers {
                first,
                info,
                words: [a, b, c, d],
            },
            &mut words,
        );
        decode_error(info, words)
    }

    let [a, b, c, d] = reply.words;
    decode(reply.info, a, b, c, d)
}

#[cold]
pub fn decode_error(info: MessageInfo, words: [usize; MAX_ERROR_WORDS]) -> KernelError {
    KernelError::decode(info.label(), words).unwrap_or(KernelError::IllegalOperation)
}

/// Volatile, so that it stays a loop: a call of `memcpy` costs more than most messages' words.
#[inline(always)]
fn copy_to_buffer(buffer: &mut [usize], words: &[usize]) {
    for (target, &word) in buffer.iter_mut().zip(words) {
        // SAFETY: a reference is valid to write.
        unsafe { core::ptr::write_volatile(target, word) };
    }
}

#[inline(always)]
fn copy(target: &mut [usize], source: &[usize]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target = *source;
    }
}

/// Our extension: the kernel's counters, summed over all cores.
pub fn read_counters() -> [usize; COUNTERS] {
    let mut counters = [0; COUNTERS];
    // SAFETY: the call only reads counters.
    let reply = unsafe { exchange(Syscall::ReadCounters, ALL_CORES, MessageInfo(0), &[], &[]) };
    received(&reply, &mut counters);
    counters
}
