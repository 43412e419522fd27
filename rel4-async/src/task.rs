//! Tasks on the calling thread. They need not be `Send`, and their wakers work from any thread.

use crate::base::task::executor;
use alloc::boxed::Box;

pub use crate::base::task::consume_budget;
pub use crate::local::AccessError;
pub use crate::local::task::{LocalKey, TaskLocalFuture};
pub use rel4_executor::{Aborted, JoinHandle, Priority, yield_now};

/// A larger future goes to the heap at once, since each further call may copy it on the stack.
const LARGE_FUTURE: usize = 2048;

/// A macro, since unoptimised code copies the future for each call that it is passed to.
macro_rules! spawn {
    ($priority:expr, $future:ident: $type:ty) => {
        if const { size_of::<$type>() > LARGE_FUTURE } {
            let mut memory = Box::<$type>::new_uninit();
            #[allow(unsafe_code)]
            // SAFETY: the box has room for the future, and forgetting the original makes the copy a move.
            let boxed = unsafe {
                (memory.as_mut_ptr()).copy_from_nonoverlapping(&raw const $future, 1);
                core::mem::forget($future);
                memory.assume_init()
            };
            executor().spawn($priority, Box::into_pin(boxed))
        } else {
            executor().spawn($priority, $future)
        }
    };
}

/// Starts a task. Dropping the handle lets it run on.
///
/// # Panics
/// On a thread without a runtime.
#[track_caller]
pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    spawn!(Priority::DEFAULT, future: F)
}

/// Starts a task that runs only while no task of a higher priority is ready.
#[track_caller]
pub fn spawn_with_priority<F: Future + 'static>(
    priority: Priority,
    future: F,
) -> JoinHandle<F::Output> {
    spawn!(priority, future: F)
}
