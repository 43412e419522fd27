//! The future of one invocation. It is written out because an `async` body cannot be told to inline.

use super::{Batch, Checked, Prepare, Queue};
use crate::Result;
use crate::base::task::executor;
use core::pin::Pin;
use core::task::{Context, Poll};

#[derive(Clone, Copy)]
enum Stage {
    New,
    Submitted,
    /// It has been carried out by a trap, since no other request was expected.
    Bypassed,
}

pin_project_lite::pin_project! {
    pub struct Single<R, D> {
        request: R,
        // Makes the output from the first word of the reply.
        decode: D,
        stage: Stage,
        #[pin]
        batch: Batch,
    }
}

impl<R, D> Single<R, D> {
    #[inline(always)]
    pub fn new(request: R, decode: D) -> Self {
        Self {
            request,
            decode,
            stage: Stage::New,
            batch: Batch::new(),
        }
    }
}

impl<const CAPS: usize, const WORDS: usize, const KEYS: usize, P: Prepare, T, D: Fn(usize) -> T>
    Future for Single<Checked<CAPS, WORDS, KEYS, P>, D>
{
    type Output = Result<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.project();
        let (batch, decode) = (this.batch.into_ref(), &*this.decode);
        match *this.stage {
            Stage::New => {
                let queue = Queue::active();
                if queue.is_some_and(Queue::take_bypass) {
                    *this.stage = Stage::Bypassed;
                    batch.record(this.request.invoke());
                    // Still pending, so that the rest of a `join` comes forward and forms a batch.
                    executor().wake_again(task.waker());
                    return Poll::Pending;
                }
                *this.stage = Stage::Submitted;
                batch.submit_checked(queue, this.request);
            }
            Stage::Submitted => {}
            Stage::Bypassed => {
                Queue::active().inspect(|queue| queue.resume_bypass());
                return Poll::Ready(batch.outcome().map(decode));
            }
        }
        batch.poll(task.waker()).map_ok(decode)
    }
}
