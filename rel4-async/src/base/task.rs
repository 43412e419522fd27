//! The running task: its executor, its budget, and what it waits for.
#![allow(unsafe_code)]

use super::{clock, context};
use alloc::boxed::Box;
use core::cell::Cell;
use core::future::poll_fn;
use core::pin::Pin;
use core::task::{Poll, Waker};
use rel4_executor::{Executor, LocalWaker, Platform};

pub const NO_RUNTIME: &str = "this thread has no runtime: start it with thread::Builder::spawn";

/// How many operations that are ready at once a task may make in one poll.
const BUDGET: u32 = 128;
/// A task that is refused this often in one poll runs an executor of its own, and cannot yield.
const MOST_REFUSALS: u32 = 4096;

/// Ties the executor to this machine.
pub enum Rel4 {}

// SAFETY: the context belongs to the calling thread, and names its executor only while that lives.
// The handler of user interrupts runs no Rust code.
unsafe impl Platform for Rel4 {
    #[inline]
    fn current() -> Option<&'static Executor<Self>> {
        context().executor.get()
    }

    #[inline]
    fn now() -> u64 {
        clock::now_nanos()
    }
}

#[inline]
#[track_caller]
pub fn executor() -> &'static Executor<Rel4> {
    Rel4::current().expect(NO_RUNTIME)
}

/// Says what the running task is about to wait for, for the report of a stall.
#[inline]
pub fn note_wait(label: &'static &'static str) {
    if let Some(executor) = Rel4::current() {
        executor.note_wait(label);
    }
}

/// A waker for `task` that stays on this thread, with [`note_wait`] for `label`.
#[inline(always)]
pub fn local_waker(task: &Waker, label: &'static &'static str) -> LocalWaker {
    let own = Rel4::current().and_then(|executor| executor.running_waker(task, label));
    own.unwrap_or_else(|| wrap_waker(task, label))
}

#[cold]
#[inline(never)]
fn wrap_waker(task: &Waker, label: &'static &'static str) -> LocalWaker {
    note_wait(label);
    task.clone().into()
}

#[derive(Default)]
pub(super) struct Budget {
    /// The executor's count of polls when `used` was last 0.
    poll: Cell<u64>,
    used: Cell<u32>,
}

/// One operation's draw on the task's budget. Once that is used up, the operation yields, so that
/// timers and other tasks get their turn.
#[derive(Clone, Copy, Default)]
pub enum Draw {
    #[default]
    New,
    /// In this poll of the executor's. In a later one it goes ahead whatever is left, or a busy future
    /// beside it in a `select` would starve it.
    Refused(u64),
    Done,
}

impl Draw {
    pub fn poll(&mut self, task: &Waker) -> Poll<()> {
        let context = context();
        let Some(executor) = context.executor.get().filter(|_| !context.blocking.get()) else {
            return Poll::Ready(());
        };
        let (Budget { poll, used }, now) = (&context.budget, executor.polls());
        if poll.replace(now) != now || used.get() == BUDGET + MOST_REFUSALS {
            used.set(0);
        }
        let goes_ahead = match *self {
            Self::Done => true,
            Self::Refused(then) if then != now => true,
            _ => used.replace(used.get() + 1) < BUDGET,
        };
        if goes_ahead {
            *self = Self::Done;
            return Poll::Ready(());
        }
        *self = Self::Refused(now);
        executor.end_turn();
        task.wake_by_ref();
        Poll::Pending
    }
}

/// Yields if the task has made 128 operations in this poll that did not have to wait.
///
/// The SDK's own operations do this, so that a [`timeout`](crate::time::timeout) ends any loop of
/// them. Call it in a future of your own that may always be ready.
pub fn consume_budget() -> impl Future<Output = ()> + Unpin {
    let mut draw = Draw::New;
    poll_fn(move |task| draw.poll(task.waker()))
}

/// Passes on the outcome of an operation that waits when it succeeds, but may fail at once.
pub async fn budget_failure<T, E>(outcome: Result<T, E>) -> Result<T, E> {
    if outcome.is_err() {
        consume_budget().await;
    }
    outcome
}

/// Makes a future on the heap. Unoptimised code copies a future at each call that it is passed to.
#[inline]
pub fn boxed<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    let mut memory = Box::<F>::new_uninit();
    // SAFETY: the box has room for one `F`, and the write initialises it.
    unsafe {
        memory.as_mut_ptr().write(make());
        Box::into_pin(memory.assume_init())
    }
}

/// The stack that a thread needs beyond its own, to make a future of `bytes` with [`boxed`].
pub const fn stack_for_future(bytes: usize) -> usize {
    let copies = if cfg!(debug_assertions) { 6 } else { 3 };
    if bytes > 16 << 10 { copies * bytes } else { 0 }
}
