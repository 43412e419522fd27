//! Waiting for a task, and ending it early.

#![allow(unsafe_code)]

use core::fmt;
use core::marker::PhantomData;
use core::pin::Pin;
use core::task::{Context, Poll};

use crate::task::{LocalRef, Stage};

/// A task ended without a result: it was aborted, or its executor shut down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted;

impl fmt::Display for Aborted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the task was aborted")
    }
}

impl core::error::Error for Aborted {}

/// A future of a task's result. When it completes, the task's future has been dropped.
///
/// Dropping the handle detaches the task, which keeps running. The handle stays on the task's thread:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<rel4_executor::JoinHandle<()>>();
/// ```
pub struct JoinHandle<T> {
    task: LocalRef,
    _output: PhantomData<T>,
}

/// The output is in the task's allocation, and is never pinned.
impl<T> Unpin for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// # Safety
    /// `T` is the output of the task's future, and the task has no other handle.
    pub(crate) unsafe fn new(task: LocalRef) -> Self {
        Self {
            task,
            _output: PhantomData,
        }
    }

    /// Ends the task: when its turn comes, its future is dropped instead of polled.
    ///
    /// A task that has already finished keeps its result.
    pub fn abort(&self) {
        self.task.abort();
    }

    /// Whether the task has ended, with or without a result.
    pub fn is_finished(&self) -> bool {
        self.task.stage.get() != Stage::Running
    }

    fn take_output(&self) -> Option<T> {
        // SAFETY: `new` was promised the type.
        unsafe { self.task.take_output() }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, Aborted>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_finished() {
            return Poll::Ready(self.take_output().ok_or(Aborted));
        }
        self.task.joiner.set(Some(context.waker().clone()));
        Poll::Pending
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        self.task.has_handle.set(false);
        drop((self.task.joiner.take(), self.take_output()));
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("JoinHandle")
            .field("finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
