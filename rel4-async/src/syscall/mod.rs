//! How invocations reach the kernel: through the thread's syscall buffer, or by a trap.

mod batch;
pub(crate) mod direct;
mod queue;
mod single;

pub(crate) use batch::Batch;
pub(crate) use queue::{Completion, Queue};
pub(crate) use single::Single;

use crate::Result;
use crate::memory::Release;
use crate::runtime::{self, context};
use core::pin::pin;
use core::task::{Context, Poll, Waker};
use rel4_sys::error::KernelError;
use rel4_sys::label::Label;
use rel4_sys::message::MessageInfo;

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
    if let Some(queue) = &runtime::current().syscalls {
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
    let was_blocking = context().blocking.replace(true);
    let outcome = pin!(future).poll(&mut Context::from_waker(Waker::noop()));
    context().blocking.set(was_blocking);
    match outcome {
        Poll::Ready(output) => output,
        Poll::Pending => {
            panic!("rel4::blocking was given a future that waits for more than syscalls")
        }
    }
}

/// An invocation with `CAPS` extra capabilities and `WORDS` arguments.
#[derive(Clone, Copy)]
pub(crate) struct Invocation<const CAPS: usize, const WORDS: usize> {
    pub cptr: usize,
    pub label: Label,
    pub caps: [usize; CAPS],
    pub words: [usize; WORDS],
}

impl<const CAPS: usize, const WORDS: usize> Invocation<CAPS, WORDS> {
    #[inline]
    fn info(&self) -> MessageInfo {
        MessageInfo::new(self.label as usize, CAPS, WORDS)
    }

    /// Carries it out now, after whatever is queued. Returns the first word of the reply.
    #[inline]
    pub fn trap(&self) -> Result<usize> {
        drain();
        Ok(self.invoke()?)
    }

    #[inline(always)]
    fn invoke(&self) -> Result<usize, KernelError> {
        direct::invoke(self.cptr, self.info(), &self.caps, &self.words)
    }

    /// Carries it out with nobody waiting, and then gives `release` back. This is how `Drop` frees.
    pub fn detach(&self, release: Release) {
        match queue() {
            Some(queue) => queue.push(self, Completion::Release(release)),
            None => {
                // It fails only if the program has deleted the capability, which frees it too.
                let _ = self.trap();
                release.run();
            }
        }
    }
}

/// The queue that this thread's syscalls go through just now, if any.
#[inline]
pub(crate) fn queue() -> Option<&'static Queue> {
    let context = context();
    let queue = context.runtime.get()?.syscalls.as_ref()?;
    (!context.blocking.get() && queue.policy() != Policy::Trap).then_some(queue)
}

/// Has every queued request carried out, but completes no future. It is safe to call anywhere, even
/// from inside the allocator.
#[inline]
pub(crate) fn drain() {
    if let Some(queue) = context()
        .runtime
        .get()
        .and_then(|runtime| runtime.syscalls.as_ref())
    {
        queue.drain();
    }
}

/// Like [`drain`], and gives back the slots and memory that the queued clean-ups have freed.
#[cold]
pub(crate) fn reclaim() {
    if let Some(queue) = runtime::try_current().and_then(|runtime| runtime.syscalls.as_ref()) {
        queue.reclaim();
    }
}

/// Has every queued request carried out and completed, so that what was freed is free.
pub(crate) fn settle() {
    if let Some(queue) = queue() {
        queue.settle();
    }
}
