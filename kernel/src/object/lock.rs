//! The lock of one object, among the cores that share the kernel lock.
//!
//! Nobody waits for it. A core that finds it taken holds the kernel lock instead, and so runs alone.

use super::atomic::AtomicU32;
use super::atomic::Ordering::{Acquire, Release};

/// Unlocks the object when it is dropped.
#[must_use]
pub struct ObjectGuard<'a>(&'a AtomicU32);

impl<'a> ObjectGuard<'a> {
    /// Locks the object that has this word, which is 0 while it is unlocked.
    #[inline(always)]
    pub fn try_lock(word: &'a AtomicU32) -> Option<Self> {
        (word.swap(1, Acquire) == 0).then(|| Self(word))
    }
}

impl Drop for ObjectGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // A store with this order needs a fence, which costs an emulator more.
        self.0.swap(0, Release);
    }
}
