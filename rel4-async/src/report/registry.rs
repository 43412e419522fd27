//! The threads that have not yet said what they wait for when the run's time is up.
//!
//! A table without a lock, since the monitor reads it while its threads may be anywhere. Threads
//! beyond its size are left out.

use crate::base::thread::{self, Thread};
use crate::cap::process;
use core::ptr;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicPtr};

static THREADS: [AtomicPtr<Thread>; 256] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static IS_FROZEN: AtomicBool = AtomicBool::new(false);

fn replace_first(old: *const Thread, new: *const Thread) {
    let (old, new) = (old.cast_mut(), new.cast_mut());
    _ = (THREADS.iter()).any(|entry| entry.compare_exchange(old, new, SeqCst, SeqCst).is_ok());
}

/// # Safety
/// [`remove`] is called before the thread's record or stack is freed.
pub unsafe fn add(thread: &Thread) {
    replace_first(ptr::null(), thread);
}

pub fn remove(thread: &Thread) {
    replace_first(thread, ptr::null());
    // Either `freeze` sees the empty entry, or this sees its flag and never goes on to free the thread.
    if IS_FROZEN.load(SeqCst) {
        stop();
    }
}

/// Every thread in the registry. None of them is freed from now on.
pub fn freeze() -> impl Iterator<Item = &'static Thread> {
    IS_FROZEN.store(true, SeqCst);
    // SAFETY: the record lived when it was read, and `remove` no longer returns.
    (THREADS.iter()).filter_map(|entry| unsafe { entry.load(SeqCst).as_ref() })
}

/// Stops the calling thread for good.
pub fn stop() -> ! {
    loop {
        _ = process::tcb_of(thread::current()).tcb_suspend_blocking();
    }
}
