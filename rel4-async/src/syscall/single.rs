//! The future of one invocation. It is written out because an `async` body cannot be told to inline.
#![allow(unsafe_code)]

use super::{Batch, Invocation, queue};
use crate::{Result, runtime};
use core::cell::Cell;
use core::pin::Pin;
use core::task::{Context, Poll};

#[derive(Clone, Copy)]
enum Stage {
    New,
    Submitted,
    /// It has been carried out by a trap, since no other request was expected.
    Alone,
}

pub struct Single<const CAPS: usize, const WORDS: usize, D> {
    invocation: Invocation<CAPS, WORDS>,
    /// Makes the output from the first word of the reply.
    decode: D,
    stage: Cell<Stage>,
    batch: Batch,
}

impl<const CAPS: usize, const WORDS: usize, D> Single<CAPS, WORDS, D> {
    #[inline(always)]
    pub fn new(invocation: Invocation<CAPS, WORDS>, decode: D) -> Self {
        Self {
            invocation,
            decode,
            stage: Cell::new(Stage::New),
            batch: Batch::new(),
        }
    }
}

impl<const CAPS: usize, const WORDS: usize, T, D: Fn(usize) -> T> Future
    for Single<CAPS, WORDS, D>
{
    type Output = Result<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.into_ref().get_ref();
        match this.stage.get() {
            Stage::New if queue().is_some_and(|queue| queue.take_solitude()) => {
                this.stage.set(Stage::Alone);
                this.batch.record(this.invocation.invoke());
                // Still pending, so that the rest of a `join` comes forward and forms a batch.
                runtime::current().executor.wake_again(task.waker());
                return Poll::Pending;
            }
            Stage::New => {
                this.stage.set(Stage::Submitted);
                // SAFETY: the batch is a field of a pinned future, which never moves it.
                unsafe { Pin::new_unchecked(&this.batch) }.submit(this.invocation);
            }
            Stage::Submitted => {}
            Stage::Alone => {
                queue().inspect(|queue| queue.resume_solitude());
                return Poll::Ready(this.batch.outcome().map(&this.decode));
            }
        }
        this.batch.poll(task.waker()).map_ok(&this.decode)
    }
}
