//! What applies to entries of every kind.

use crate::entry::{Entry, REL4_MESSAGE_WORDS, Work};
use crate::error::{Error, Result, require};
use core::slice;

/// The entry, unless the pointer is null or the entry has been submitted.
///
/// # Safety
/// As for the functions of the interface.
pub(super) unsafe fn prepared(sqe: *mut Entry) -> Option<&'static Entry> {
    // SAFETY: the caller vouches for the pointer. An entry is changed only through its cells.
    unsafe { sqe.as_ref() }.filter(|entry| entry.allows_change())
}

/// Sets an entry's work. `make` may fill its words, and an error becomes that of its completion.
///
/// # Safety
/// As for the functions of the interface.
pub(super) unsafe fn prepare(
    sqe: *mut Entry,
    make: impl FnOnce(&mut [usize; REL4_MESSAGE_WORDS]) -> Result<Work>,
) {
    // SAFETY: the caller's promise is the same.
    if let Some(entry) = unsafe { prepared(sqe) } {
        // The source may be this entry's own earlier completion, so the words are not borrowed yet.
        let mut words = [0; _];
        entry.set_work(make(&mut words).unwrap_or_else(Work::Invalid));
        entry.completion.borrow_mut().words = words;
    }
}

/// Copies `count` items to the start of `room`.
///
/// # Safety
/// A pointer that is not null has that many items.
pub(super) unsafe fn copy_in<T: Copy>(room: &mut [T], items: *const T, count: usize) -> Result {
    let room = room.get_mut(..count).ok_or(Error::TooLarge)?;
    if count != 0 {
        require(!items.is_null(), Error::NullPointer)?;
        // SAFETY: the caller's promise.
        room.copy_from_slice(unsafe { slice::from_raw_parts(items, count) });
    }
    Ok(())
}

/// Sets the number that comes back in the entry's completion. It is 0 otherwise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_sqe_set_data(sqe: *mut Entry, user_data: u64) {
    // SAFETY: the caller vouches for the entry.
    if let Some(entry) = unsafe { prepared(sqe) } {
        entry.completion.borrow_mut().user_data = user_data;
    }
}

/// Has the entry give a completion only if it fails. If it succeeds, it is free again at once.
/// It suits an invocation, a send, a reply, a drop and a cancel. Other entries have a result, and fail
/// with `REL4_ERROR_BAD_SKIP`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_sqe_skip_success(sqe: *mut Entry) {
    // SAFETY: the caller vouches for the entry.
    if let Some(entry) = unsafe { prepared(sqe) } {
        entry.skips_success.set(true);
    }
}

/// Cancels one earlier entry that has this user data and still waits, or fails with
/// `REL4_ERROR_NOT_FOUND`. That entry completes with `REL4_ERROR_CANCELLED`, or with its own result if
/// it ends first. A request that was sent still reaches its server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_cancel(sqe: *mut Entry, user_data: u64) {
    // SAFETY: the caller vouches for the entry.
    unsafe { prepare(sqe, |_| Ok(Work::Cancel { user_data })) }
}
