//! Letting other tasks run.

use core::future::poll_fn;
use core::mem;
use core::task::Poll;

/// Moves the calling task to the back of its priority's queue.
///
/// Tasks of a lower priority do not get to run; sleep to let them.
pub fn yield_now() -> impl Future<Output = ()> + Unpin {
    let mut yielded = false;
    poll_fn(move |context| {
        if mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}
