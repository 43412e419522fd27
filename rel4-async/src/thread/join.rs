//! Waiting for a thread's result.

use super::{Native, RECORDS_HEAP};
use crate::Result;
use crate::base::context;
use crate::cap::{Tcb, process};
use crate::memory::reserve_heap;
use crate::sync::oneshot;
use alloc::boxed::Box;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, ready};

/// A future of a thread's result. Dropping it lets the thread run on.
pub struct JoinHandle<T> {
    thread: Option<Native>,
    tcb: Tcb,
    result: oneshot::Receiver<T>,
}

impl<T: Send + 'static> JoinHandle<T> {
    pub(super) fn start(
        mut thread: Native,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Self> {
        drop(reserve_heap(
            RECORDS_HEAP + size_of_val(&body) + size_of::<T>(),
        )?);
        let (sender, result) = oneshot::labelled(&"a thread to end");
        thread.start(Box::new(move || {
            let output = body();
            // Before the result, since whoever gets that blocks until the thread has ended.
            context().thread_locals.destroy();
            drop(sender.send(output));
        }))?;
        Ok(Self {
            tcb: process::tcb_of(thread.record()),
            thread: Some(thread),
            result,
        })
    }

    /// The thread's capability.
    pub fn tcb(&self) -> Tcb {
        self.tcb
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<T> {
        let result = ready!(Pin::new(&mut self.result).poll(task));
        self.thread.take().inspect(Native::wait_for_end);
        Poll::Ready(result.expect("a thread ends only with its result"))
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(&self.tcb).finish()
    }
}
