//! Futures that wait for a deadline.

use core::fmt;
use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

use crate::timers::Key;
use crate::{Executor, Platform};

/// A future that completes once a deadline has passed.
///
/// Its first poll sets a timer and returns `Pending` even if the deadline is past, so a loop of
/// short sleeps cannot hold on to the thread. Timers fire in order of deadline, then of first poll.
/// Dropping it cancels the timer.
///
/// # Panics
///
/// When polled on a thread without an executor.
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Sleep<P: Platform> {
    deadline: u64,
    timer: Option<(&'static Executor<P>, Key)>,
}

impl<P: Platform> Sleep<P> {
    /// Sleeps until [`Platform::now`] reaches `nanos`.
    pub const fn until(nanos: u64) -> Self {
        Self {
            deadline: nanos,
            timer: None,
        }
    }

    /// The deadline, on the clock of [`Platform::now`].
    pub const fn deadline(&self) -> u64 {
        self.deadline
    }
}

impl<P: Platform> Future for Sleep<P> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if let Some((executor, key)) = &self.timer {
            return executor.timers.poll(key, context.waker());
        }
        let executor = P::current().expect("a timer needs an executor, and this thread has none");
        let key = executor
            .timers
            .insert(self.deadline, context.waker().clone());
        self.timer = Some((executor, key));
        Poll::Pending
    }
}

impl<P: Platform> Drop for Sleep<P> {
    fn drop(&mut self) {
        if let Some((executor, key)) = self.timer.take() {
            executor.timers.remove(key);
        }
    }
}

/// A deadline passed before a future completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed;

impl fmt::Display for Elapsed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the deadline has passed")
    }
}

impl core::error::Error for Elapsed {}

pin_project_lite::pin_project! {
    /// A future that gives up on another at a deadline.
    ///
    /// The inner future is polled first, so a result that is there is never lost to the deadline.
    /// Dropping the time-out drops the inner future and cancels the timer.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless awaited"]
    pub struct Timeout<P: Platform, F, E = Elapsed> {
        #[pin]
        future: F,
        sleep: Sleep<P>,
        error: PhantomData<fn() -> E>,
    }
}

impl<P: Platform, F, E> Timeout<P, F, E> {
    /// Runs `future` until [`Platform::now`] reaches `nanos`.
    pub const fn until(nanos: u64, future: F) -> Self {
        Self {
            future,
            sleep: Sleep::until(nanos),
            error: PhantomData,
        }
    }
}

impl<P: Platform, F: Future, E: From<Elapsed>> Future for Timeout<P, F, E> {
    type Output = Result<F::Output, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(context) {
            return Poll::Ready(Ok(output));
        }
        Pin::new(this.sleep)
            .poll(context)
            .map(|()| Err(Elapsed.into()))
    }
}
