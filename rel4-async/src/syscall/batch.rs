//! What a task waits on: one or more invocations, and the first error among them.
//!
//! The queue points at a batch from `submit` until its last answer. A batch that is dropped sooner
//! has its requests carried out on the spot, so nothing is left to happen behind its owner's back.

use super::{Completion, Invocation, queue};
use crate::runtime::{self, context};
use crate::{Error, Result};
use core::cell::Cell;
use core::future::poll_fn;
use core::marker::PhantomPinned;
use core::pin::Pin;
use core::task::{Poll, Waker};
use rel4_sys::error::KernelError;

pub struct Batch {
    unanswered: Cell<usize>,
    /// The first word of the last answer.
    word: Cell<usize>,
    error: Cell<Option<KernelError>>,
    waker: Cell<Option<Waker>>,
    /// Set when a trap has served a task, which must still give its peers their turn.
    must_yield: Cell<bool>,
    _pinned: PhantomPinned,
}

impl Batch {
    #[inline]
    pub fn new() -> Self {
        Self {
            unanswered: Cell::new(0),
            word: Cell::new(0),
            error: Cell::new(None),
            waker: Cell::new(None),
            must_yield: Cell::new(false),
            _pinned: PhantomPinned,
        }
    }

    #[inline(always)]
    pub fn submit<const CAPS: usize, const WORDS: usize>(
        self: Pin<&Self>,
        invocation: Invocation<CAPS, WORDS>,
    ) {
        self.unanswered.set(self.unanswered.get() + 1);
        match queue() {
            Some(queue) => queue.push(&invocation, Completion::Batch(self.get_ref())),
            None => self.trap(invocation),
        }
    }

    #[inline(never)]
    fn trap<const CAPS: usize, const WORDS: usize>(&self, invocation: Invocation<CAPS, WORDS>) {
        super::drain();
        self.complete(invocation.invoke());
        self.must_yield
            .set(!context().blocking.get() && context().runtime.get().is_some());
    }

    /// Waits for every answer, and returns the first word of the last.
    #[inline]
    pub fn finish(self: Pin<&Self>) -> impl Future<Output = Result<usize>> {
        poll_fn(move |task| self.poll(task.waker()))
    }

    #[inline(always)]
    pub(super) fn poll(&self, task: &Waker) -> Poll<Result<usize>> {
        if self.unanswered.get() != 0 {
            runtime::note_wait(&"a syscall");
            self.waker.set(Some(task.clone()));
            return Poll::Pending;
        }
        if self.must_yield.get() {
            self.must_yield.set(false);
            runtime::current().executor.wake_again(task);
            return Poll::Pending;
        }
        Poll::Ready(self.outcome())
    }

    #[inline(always)]
    pub(super) fn outcome(&self) -> Result<usize> {
        match self.error.get() {
            None => Ok(self.word.get()),
            Some(error) => Err(Error::Kernel(error)),
        }
    }

    #[inline(always)]
    pub(super) fn record(&self, answer: Result<usize, KernelError>) {
        match answer {
            Ok(word) => self.word.set(word),
            Err(error) => self.error.set(self.error.get().or(Some(error))),
        }
    }

    /// Records the answer to a request. The last one wakes the task.
    #[inline]
    pub(super) fn complete(&self, answer: Result<usize, KernelError>) {
        self.record(answer);
        self.unanswered.set(self.unanswered.get() - 1);
        if self.unanswered.get() == 0
            && let Some(waker) = self.waker.take()
        {
            waker.wake();
        }
    }

    #[cold]
    fn abandon(&self) {
        self.waker.take();
        if let Some(queue) = &runtime::current().syscalls {
            queue.settle();
        }
        assert_eq!(
            self.unanswered.get(),
            0,
            "the kernel left a request unanswered"
        );
    }
}

impl Drop for Batch {
    #[inline]
    fn drop(&mut self) {
        if self.unanswered.get() != 0 {
            self.abandon();
        }
    }
}
