//! One request to a kernel object.
#![allow(unsafe_code)]

use super::queue::{Action, Queue};
use super::{direct, drain};
use crate::Result;
use rel4_sys::error::KernelError;
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;

/// An invocation with `CAPS` extra capabilities and `WORDS` arguments. Making one is unsafe, and
/// carrying it out is safe.
#[derive(Clone, Copy)]
pub struct Invocation<const CAPS: usize, const WORDS: usize> {
    pub(super) cptr: usize,
    pub(super) label: Label,
    pub(super) caps: [usize; CAPS],
    pub(super) words: [usize; WORDS],
}

impl<const CAPS: usize, const WORDS: usize> Invocation<CAPS, WORDS> {
    /// # Safety
    /// When it is carried out, it takes away or aliases no memory in use, redirects no thread of this
    /// process, and puts no capability where a live handle of another kind names it.
    #[inline(always)]
    pub const unsafe fn new(
        cptr: usize,
        label: Label,
        caps: [usize; CAPS],
        words: [usize; WORDS],
    ) -> Self {
        Self {
            cptr,
            label,
            caps,
            words,
        }
    }

    #[inline]
    pub(super) fn info(&self) -> MessageInfo {
        MessageInfo::new(self.label as usize, CAPS, WORDS)
    }

    /// Carries it out now, after whatever is queued. Returns the first word of the reply.
    #[inline]
    pub fn trap(&self) -> Result<usize> {
        drain();
        Ok(self.invoke()?)
    }

    #[inline(always)]
    pub(super) fn invoke(&self) -> Result<usize, KernelError> {
        // SAFETY: the caller of `new` has vouched for the invocation.
        unsafe { direct::invoke(self.cptr, self.info(), &self.caps, &self.words) }
    }

    /// Carries it out by the thread's next trap or sleep, and ignores its outcome.
    #[inline(always)]
    pub fn queue(&self) {
        match Queue::active() {
            Some(queue) => queue.push(self, Action::Nothing),
            None => _ = self.trap(),
        }
    }

    /// Carries it out with nobody waiting, and then runs `release`. This is how `Drop` frees.
    pub fn detach(&self, release: Release) {
        match Queue::active() {
            Some(queue) => queue.push(self, Action::Release(release)),
            None => {
                // It fails only if the program has deleted the capability, which frees it too.
                let _ = self.trap();
                release.run();
            }
        }
    }
}

impl<const WORDS: usize> Invocation<0, WORDS> {
    /// Like [`detach`](Self::detach), for the start or the reply of an operation. The kernel wakes
    /// nobody for its answer, so it can go along with the thread's next sleep.
    #[inline(always)]
    pub fn start(self, release: impl FnOnce() -> Release) {
        match Queue::active() {
            Some(queue) => queue.push_start(&self, release),
            // A copy, so that only this arm keeps it in memory.
            None => Self { ..self }.detach(release()),
        }
    }
}

/// Gives something back to an allocator, once the kernel has answered its clean-up.
pub struct Release {
    give_back: unsafe fn([usize; 2]),
    words: [usize; 2],
    /// If so, it cannot run while the heap grows.
    pub(super) needs_heap: bool,
}

impl Release {
    /// # Safety
    /// `give_back(words)` may be called once, after the invocation that this goes with.
    pub unsafe fn new(
        give_back: unsafe fn([usize; 2]),
        words: [usize; 2],
        needs_heap: bool,
    ) -> Self {
        Self {
            give_back,
            words,
            needs_heap,
        }
    }

    pub(super) fn run(self) {
        // SAFETY: this consumes the release, and callers have had the invocation answered.
        unsafe { (self.give_back)(self.words) }
    }
}
