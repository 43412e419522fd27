//! The `critical-section` crate's two functions, as one lock that a thread may take many times over.
//!
//! The build script has the linker use these unless the program defines its own, which
//! `critical_section::set_impl!` here would rule out.
#![allow(unsafe_code)]

use super::lock::RawLock;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static LOCK: RawLock = RawLock::new();
/// How often the holder has entered. Only it reads and writes this.
static DEPTH: AtomicUsize = AtomicUsize::new(0);

/// Returns the state to restore. Features choose its type, and 0 is valid for each.
extern "C" fn acquire() -> usize {
    if !LOCK.is_held_by_this_thread() {
        LOCK.lock();
    }
    DEPTH.fetch_add(1, Relaxed);
    0
}

/// # Safety
/// Each call follows one of `acquire` on the same thread.
unsafe extern "C" fn release() {
    if DEPTH.fetch_sub(1, Relaxed) == 1 {
        // SAFETY: this thread's first `acquire` took the lock.
        unsafe { LOCK.unlock() };
    }
}

core::arch::global_asm!(
    ".pushsection .text.rel4_critical_section, \"ax\"",
    ".balign 2",
    ".globl rel4_critical_section_acquire, rel4_critical_section_release",
    "rel4_critical_section_acquire: tail {acquire}",
    "rel4_critical_section_release: tail {release}",
    ".popsection",
    acquire = sym acquire,
    release = sym release,
);
