//! Waiting for a task, and ending it early.

#![allow(unsafe_code)]

use core::fmt;
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Context, Poll};

use async_task::{FallibleTask, Task};

use crate::task::{Header, Stage};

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
    /// `None` only during `drop`.
    task: Option<FallibleTask<Result<T, Aborted>, Header>>,
    header: NonNull<Header>,
}

impl<T> JoinHandle<T> {
    pub(crate) fn new(task: Task<Result<T, Aborted>, Header>) -> Self {
        Self {
            header: NonNull::from(task.metadata()),
            task: Some(task.fallible()),
        }
    }

    /// Ends the task: when its turn comes, its future is dropped instead of polled.
    ///
    /// A task that has already finished keeps its result.
    pub fn abort(&self) {
        self.header().abort();
    }

    /// Whether the task has ended, with or without a result.
    pub fn is_finished(&self) -> bool {
        !self.header().has_future()
    }

    fn header(&self) -> &Header {
        // SAFETY: `task` keeps the allocation alive.
        unsafe { self.header.as_ref() }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, Aborted>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // `async-task` would wait for an evicted task's `Runnable`, which another thread may hold.
        let evicted = self.header().stage.get() == Stage::Evicted;
        match &mut self.task {
            Some(task) if !evicted => Pin::new(task)
                .poll(context)
                .map(|output| output.unwrap_or(Err(Aborted))),
            _ => Poll::Ready(Err(Aborted)),
        }
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            task.detach();
        }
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
