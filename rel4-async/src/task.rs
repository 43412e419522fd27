//! Tasks on the calling thread. They need not be `Send`, and their wakers work from any thread.

use crate::base::task::executor;
use alloc::boxed::Box;

pub use crate::base::task::consume_budget;
pub use rel4_executor::{Aborted, JoinHandle, Priority, yield_now};

/// A larger future goes to the heap at once, since each further call may copy it on the stack.
const LARGE_FUTURE: usize = 2048;

/// Starts a task. Dropping the handle lets it run on.
///
/// # Panics
/// On a thread without a runtime.
#[track_caller]
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    spawn_with_priority(Priority::DEFAULT, future)
}

/// Starts a task that runs only while no task of a higher priority is ready.
#[track_caller]
pub fn spawn_with_priority<F: Future + 'static>(
    priority: Priority,
    future: F,
) -> JoinHandle<F::Output> {
    if const { size_of::<F>() > LARGE_FUTURE } {
        executor().spawn(priority, Box::pin(future))
    } else {
        executor().spawn(priority, future)
    }
}
