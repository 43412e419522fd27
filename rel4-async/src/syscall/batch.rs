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

    #[inline]
    pub fn submit<const CAPS: usize, const WORDS: usize>(
        self: Pin<&Self>,
        invocation: Invocation<CAPS, WORDS>,
    ) {
        self.unanswered.set(self.unanswered.get() + 1);
        match queue() {
            Some(queue) => queue.push(&invocation, Completion::Batch(self.get_ref())),
            None => self.trap(&invocation),
        }
    }

    #[inline(never)]
    fn trap<const CAPS: usize, const WORDS: usize>(&self, invocation: &Invocation<CAPS, WORDS>) {
        super::drain();
        let Invocation {
            cptr, caps, words, ..
        } = invocation;
        self.complete(super::direct::invoke(*cptr, invocation.info(), caps, words));
        self.must_yield
            .set(!context().blocking.get() && context().runtime.get().is_some());
    }

    /// Waits for every answer, and returns the first word of the last.
    #[inline]
    pub fn finish(self: Pin<&Self>) -> impl Future<Output = Result<usize>> {
        poll_fn(move |task| {
            if self.unanswered.get() != 0 {
                runtime::note_wait(&"a syscall");
                self.waker.set(Some(task.waker().clone()));
                return Poll::Pending;
            }
            if self.must_yield.take() {
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            Poll::Ready(match self.error.get() {
                None => Ok(self.word.get()),
                Some(error) => Err(Error::Kernel(error)),
            })
        })
    }

    /// Records one answer. The last one wakes the task.
    #[inline]
    pub(super) fn complete(&self, answer: Result<usize, KernelError>) {
        match answer {
            Ok(word) => self.word.set(word),
            Err(error) => self.error.set(self.error.get().or(Some(error))),
        }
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
