//! Tasks on the calling thread. They need not be `Send`, and their wakers work from any thread.

use crate::runtime;

pub use rel4_executor::{Aborted, JoinHandle, Priority, yield_now};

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
    runtime::current().executor.spawn(priority, future)
}
