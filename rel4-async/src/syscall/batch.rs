//! What a task waits on: one or more invocations, and the first error among them.
//!
//! The queue points at a batch from `submit` until its last answer, or until the batch is dropped.

use super::queue::{Action, Queue};
use super::{Checked, Invocation, Prepare};
use crate::base::context;
use crate::base::task::executor;
use crate::sync::Completion;
use crate::{Error, Result, reactor};
use core::cell::Cell;
use core::future::poll_fn;
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Poll, Waker};
use rel4_executor::LocalWaker;

pub struct Batch {
    /// Its state is the number of unanswered requests.
    completion: Completion<usize>,
    /// The first word of the last answer.
    word: Cell<usize>,
    error: Cell<Option<Error>>,
    /// Set when a task was served without waiting. It must still give the others their turn.
    must_yield: Cell<bool>,
}

impl Batch {
    #[inline]
    pub fn new() -> Self {
        Self {
            completion: Completion::new(0),
            word: Cell::new(0),
            error: Cell::new(None),
            must_yield: Cell::new(false),
        }
    }

    /// Adds an invocation on the SDK's own slots.
    #[inline(always)]
    pub fn submit<const CAPS: usize, const WORDS: usize>(
        self: Pin<&Self>,
        invocation: Invocation<CAPS, WORDS>,
    ) {
        match Queue::active() {
            Some(queue) => queue.push(&invocation, Action::Complete(self.expect(), <_>::default())),
            None => self.trap(move || invocation.trap()),
        }
    }

    /// Adds an invocation on a program's handles. `queue` is the active one.
    #[inline(always)]
    pub(super) fn submit_checked<const CAPS: usize, const WORDS: usize, const KEYS: usize>(
        self: Pin<&Self>,
        queue: Option<&Queue>,
        request: &Checked<CAPS, WORDS, KEYS, impl Prepare>,
    ) {
        let Some(queue) = queue else {
            return self.trap(|| request.trap());
        };
        if !request.has_one_key() {
            return self.submit_with_all_pins(queue, request);
        }
        match request.pin_first() {
            Ok(pinned) => {
                queue.push_any_order(&request.invocation, Action::Complete(self.expect(), pinned))
            }
            Err(error) => self.end_at_once(Err(error)),
        }
    }

    #[inline(never)]
    fn submit_with_all_pins<const CAPS: usize, const WORDS: usize, const KEYS: usize>(
        self: Pin<&Self>,
        queue: &Queue,
        request: &Checked<CAPS, WORDS, KEYS, impl Prepare>,
    ) {
        match request.pin_all() {
            Ok(pins) => queue.push_any_order(
                &request.invocation,
                Action::Unpin(Some(self.expect()), pins),
            ),
            Err(error) => self.end_at_once(Err(error)),
        }
    }

    /// Counts one more answer to come.
    #[inline(always)]
    fn expect(self: Pin<&Self>) -> NonNull<Self> {
        self.completion.state.update(|unanswered| unanswered + 1);
        NonNull::from_ref(&self)
    }

    #[inline(never)]
    fn trap(&self, trap: impl FnOnce() -> Result<usize>) {
        self.end_at_once(trap());
    }

    #[cold]
    fn end_at_once(&self, answer: Result<usize>) {
        self.record(answer);
        (self.must_yield).set(!context().blocking.get() && reactor::try_current().is_some());
    }

    /// Waits for every answer, and returns the first word of the last.
    #[inline]
    pub fn finish(self: Pin<&Self>) -> impl Future<Output = Result<usize>> {
        poll_fn(move |task| self.poll(task.waker()))
    }

    #[inline(always)]
    pub(super) fn poll(&self, task: &Waker) -> Poll<Result<usize>> {
        if self.completion.state.get() != 0 {
            self.completion.wait(task, &"a syscall");
            return Poll::Pending;
        }
        if self.must_yield.get() {
            self.must_yield.set(false);
            executor().wake_again(task);
            return Poll::Pending;
        }
        Poll::Ready(self.outcome())
    }

    #[inline(always)]
    pub(super) fn outcome(&self) -> Result<usize> {
        match self.error.get() {
            None => Ok(self.word.get()),
            Some(error) => Err(error),
        }
    }

    #[inline(always)]
    pub(super) fn record(&self, answer: Result<usize, impl Into<Error>>) {
        match answer {
            Ok(word) => self.word.set(word),
            Err(error) => self.error.set(self.error.get().or(Some(error.into()))),
        }
    }

    /// Records the answer to a request. After the last, returns whom to wake.
    #[inline(always)]
    pub(super) fn complete(&self, answer: Result<usize, impl Into<Error>>) -> Option<LocalWaker> {
        self.record(answer);
        match self.completion.state.get() - 1 {
            0 => self.completion.complete(0),
            unanswered => {
                self.completion.state.set(unanswered);
                None
            }
        }
    }

    #[cold]
    fn abandon(&self) {
        drop(self.completion.complete(0));
        (Queue::current().expect("a batch is dropped before its queue")).abandon(self);
    }
}

impl Drop for Batch {
    #[inline]
    fn drop(&mut self) {
        if self.completion.state.get() != 0 {
            self.abandon();
        }
    }
}
