//! Making a ring, submitting, and waiting.

use crate::config::Config;
use crate::entry::{Completion, Entry};
use crate::error::{self, Error, Result, require};
use crate::ring::Ring;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::{ptr, slice};
use rel4_sys::extension::NO_DEADLINE;

/// Calls `action` unless the pointer is null.
///
/// # Safety
/// As for the functions of the interface.
pub(super) unsafe fn with_ring<T>(
    ring: *mut Ring,
    action: impl FnOnce(&mut Ring) -> Result<T>,
) -> Result<T> {
    // SAFETY: only its own thread uses the ring, and no function of the library calls back into C.
    action(unsafe { ring.as_mut() }.ok_or(Error::NullPointer)?)
}

/// Stores what `make` gives, which is not called if the pointer is null.
///
/// # Safety
/// A pointer that is not null can be written.
pub(super) unsafe fn store<T>(place: *mut T, make: impl FnOnce() -> Result<T>) -> Error {
    let value = require(!place.is_null(), Error::NullPointer).and_then(|()| make());
    // SAFETY: the caller's promise.
    value.map(|value| unsafe { place.write(value) }).into()
}

/// Fills in the configuration for the first thread of a child of an SDK program, with 256 entries, 16
/// channels and no operations. `record` and `length` are what the thread starts with in `a0` and `a1`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_child_config(
    config: *mut Config,
    record: *const c_void,
    length: usize,
) -> Error {
    // SAFETY: the caller vouches for both pointers, and for the length.
    unsafe {
        store(config, || {
            require(!record.is_null(), Error::NullPointer)?;
            Config::of_child(slice::from_raw_parts(record.cast(), length))
        })
    }
}

/// Makes a ring for the calling thread, which can have one at a time. It binds a notification to the
/// thread. An error names the field that is wrong, and leaves nothing of the ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_init(ring: *mut *mut Ring, config: *const Config) -> Error {
    // SAFETY: the caller vouches for both pointers, and for what the configuration says.
    unsafe {
        store(ring, || {
            Ring::create(*config.as_ref().ok_or(Error::NullPointer)?).map(ptr::from_mut)
        })
    }
}

/// Closes the ring's channels, ends its operations, and frees its slots and addresses. Entries that have
/// not completed never will.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_destroy(ring: *mut Ring) {
    if !ring.is_null() {
        // SAFETY: the caller uses the ring no more.
        unsafe { Ring::destroy(ring) };
    }
}

/// An entry to prepare, or null if all are in use. It is in use until its completion has been seen.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_get_sqe(ring: *mut Ring) -> *mut Entry {
    // SAFETY: the caller vouches for the ring.
    let entry = unsafe { ring.as_ref() }.and_then(|ring| ring.entries().take());
    entry.map_or(ptr::null_mut(), |entry| ptr::from_ref(entry).cast_mut())
}

/// Gives an entry to prepare. If all are in use, it submits, and sleeps until one is free, as after
/// `rel4_sqe_skip_success`. If a completion has to be seen first, it gives `REL4_ERROR_UNSEEN_COMPLETION`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_wait_sqe(ring: *mut Ring, sqe: *mut *mut Entry) -> Error {
    // SAFETY: the caller's promise is the same.
    unsafe { rel4_wait_sqe_until(ring, sqe, NO_DEADLINE) }
}

/// The same, but gives `REL4_ERROR_TIMED_OUT` once `rel4_ticks` has reached the deadline.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_wait_sqe_until(
    ring: *mut Ring,
    sqe: *mut *mut Entry,
    deadline: u64,
) -> Error {
    let wait = |ring: &mut Ring| Ok(ptr::from_ref(ring.wait_for_entry(deadline)?).cast_mut());
    // SAFETY: the caller vouches for both pointers.
    unsafe { store(sqe, || with_ring(ring, wait)) }
}

/// Starts the entries that were taken since the last submission, in that order. A message is in its
/// channel, if that has room, before a later invocation runs, and an invocation has run before a later
/// entry starts. Invocations have completed when it returns. An entry's error is in its completion, and
/// stops no other entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_submit(ring: *mut Ring) -> Error {
    // SAFETY: the caller vouches for the ring.
    unsafe { with_ring(ring, Ring::submit) }.into()
}

/// The oldest completion that has not been seen, or null. It submits nothing and does not sleep.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_peek_cqe(ring: *mut Ring) -> *const Completion {
    // SAFETY: the caller vouches for the ring, and only its thread uses it.
    let entry = unsafe { ring.as_mut() }.and_then(Ring::peek);
    entry.map_or(ptr::null(), |entry| entry.completion.as_ptr())
}

/// Gives the oldest completion that has not been seen. If there is none, it submits, and sleeps until
/// any entry completes. The result says nothing of that entry's own error. Once no entry is in use, it
/// gives `REL4_ERROR_NOTHING_IN_FLIGHT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_wait_cqe(ring: *mut Ring, cqe: *mut *const Completion) -> Error {
    // SAFETY: the caller's promise is the same.
    unsafe { rel4_wait_cqe_until(ring, cqe, NO_DEADLINE) }
}

/// The same, but gives `REL4_ERROR_TIMED_OUT` once `rel4_ticks` has reached the deadline. It sleeps until
/// then also if no entry is in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_wait_cqe_until(
    ring: *mut Ring,
    cqe: *mut *const Completion,
    deadline: u64,
) -> Error {
    let wait = |ring: &mut Ring| {
        Ok(ring
            .wait_for_completion(deadline)?
            .completion
            .as_ptr()
            .cast_const())
    };
    // SAFETY: the caller vouches for both pointers.
    unsafe { store(cqe, || with_ring(ring, wait)) }
}

/// Marks the oldest completion as seen, if there is one. Its memory goes to a later entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_cqe_seen(ring: *mut Ring) {
    // SAFETY: the caller vouches for the ring.
    if let Some(ring) = unsafe { ring.as_ref() } {
        ring.entries().mark_seen();
    }
}

/// The processor's `time` counter.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_ticks() -> u64 {
    rel4_sys::trap::ticks()
}

/// A line of text for a `rel4_error`.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_error_text(error: c_int) -> *const c_char {
    error::text(error as usize).as_ptr()
}

/// Prints a string on the kernel's console, with one `seL4_DebugPutChar` for each byte. It needs no ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_print(text: *const c_char) {
    if !text.is_null() {
        // SAFETY: the caller vouches that a pointer which is not null is a C string.
        let bytes = unsafe { CStr::from_ptr(text) }.to_bytes();
        crate::kernel::print(bytes);
    }
}

/// Ends a child of an SDK program, with all its threads. In any other program it is a fault.
#[unsafe(no_mangle)]
pub extern "C" fn rel4_exit(status: u8) -> ! {
    crate::broker::exit(status)
}
