//! How invocations reach the kernel: through the thread's syscall buffer, or by a trap.

pub(crate) mod batch;
mod checked;
pub(crate) mod console;
pub(crate) mod direct;
pub(crate) mod invocation;
pub(crate) mod queue;
mod single;

pub(crate) use batch::Batch;
pub(crate) use checked::{Checked, Fill, FillRange, Prepare, kind_of};
pub(crate) use invocation::{Invocation, Release};
pub(crate) use queue::{Actions, MAX_WORKERS, Owner, Queue};
pub(crate) use single::Single;

use crate::base::context;
use crate::reactor;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

/// How a thread's queued syscalls are carried out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// The cheapest way for what is queued: a trap for a lone request, this core when every task
    /// waits, an idle core for a large batch while tasks still have work.
    #[default]
    Adaptive,
    /// One trap for each request, as on stock seL4.
    Trap,
    /// In batches, on this thread's core.
    OwnCore,
    /// In batches, on an idle core if there is one.
    IdleCore,
}

/// Pins the calling thread's [`Policy`]. Stock seL4 has only `Trap`.
pub fn set_policy(policy: Policy) {
    reactor::current();
    if let Some(queue) = Queue::current() {
        settle();
        queue.set_policy(policy);
    }
}

/// Runs a future to its end at once, making each of its syscalls by a trap.
///
/// This is the blocking twin of every `async fn` that only makes syscalls, such as
/// [`map_range`](crate::memory::map_range). It works on any thread.
///
/// # Panics
/// If the future waits for anything else, such as a timer or a peer.
#[track_caller]
pub fn blocking<F: Future>(future: F) -> F::Output {
    let was_blocking = set_blocking(true);
    let outcome = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
    set_blocking(was_blocking);
    match outcome {
        Poll::Ready(output) => output,
        Poll::Pending => {
            panic!("rel4::blocking was given a future that waits for more than syscalls")
        }
    }
}

fn set_blocking(blocking: bool) -> bool {
    let before = context().blocking.replace(blocking);
    Queue::current().inspect(|queue| queue.update_active());
    before
}

/// Has every queued request carried out, but completes no future. It may be called anywhere, even
/// inside the allocator.
#[inline]
pub(crate) fn drain() {
    if let Some(queue) = Queue::current() {
        queue.drain();
    }
}

/// Does what must not wait until after a call that may block this thread.
#[inline]
pub(crate) fn before_blocking() {
    if let Some(reactor) = reactor::try_current() {
        drain();
        reactor.before_blocking();
    }
}

/// Like [`drain`], and gives back the slots and memory that the queued requests hold.
#[inline]
pub(crate) fn reclaim() {
    if let Some(queue) = Queue::current().filter(|queue| !queue.is_empty()) {
        queue.reclaim();
    }
}

/// Has every queued request carried out and completed, so that what was freed is free.
pub(crate) fn settle() {
    if let Some(queue) = Queue::active() {
        queue.settle();
    }
}
