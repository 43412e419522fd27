//! The threads that have not yet said what they wait for when the run's time is up.
//!
//! A table without a lock, since the monitor reads it while its threads may be anywhere. Threads
//! beyond its size are left out.

use crate::thread::{self, Info};
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicPtr};

static THREADS: [AtomicPtr<Info>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static CALLED: AtomicBool = AtomicBool::new(false);

fn replace_first(old: *const Info, new: *const Info) {
    let (old, new) = (old.cast_mut(), new.cast_mut());
    _ = (THREADS.iter()).any(|entry| entry.compare_exchange(old, new, SeqCst, SeqCst).is_ok());
}

/// # Safety
/// [`leave`] is called before the thread's record or stack is freed.
pub unsafe fn enter(thread: &Info) {
    replace_first(ptr::null(), thread);
}

pub fn leave(thread: &Info) {
    replace_first(thread, ptr::null());
    // Either `call` sees the empty entry, or this sees its flag and never goes on to free the thread.
    if CALLED.load(SeqCst) {
        thread::stop();
    }
}

/// Every thread that is on the roll. None of them is freed from now on.
pub fn call() -> impl Iterator<Item = &'static Info> {
    CALLED.store(true, SeqCst);
    // SAFETY: the record lived when it was read, and `leave` no longer returns.
    (THREADS.iter()).filter_map(|entry| unsafe { entry.load(SeqCst).as_ref() })
}
