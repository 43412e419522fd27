//! What the executor adds to an `async-task` allocation, and the list of live tasks.
//!
//! `async-task` drops a future wherever its [`Runnable`] is dropped, and at shutdown a `Runnable`
//! may be in the hands of a waking thread that we must not wait for. So the user's future sits in a
//! [`Body`], which the executor's thread can empty in place. An empty body may be dropped anywhere.
//!
//! ```text
//! Live ──Header::abort──> Aborting
//!   └───────────┬───────────┘
//!               ├──Body::drop─────────> Finished
//!               └──Shared::evict_one──> Evicted
//! ```
//!
//! In the first two stages the future exists, the task is in its executor's list, and the header's own
//! waker keeps the allocation alive. The last two are final.

#![allow(unsafe_code)]

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::marker::{PhantomData, PhantomPinned};
use core::mem::ManuallyDrop;
use core::panic::Location;
use core::pin::Pin;
use core::ptr::{self, NonNull};
use core::task::{Context, Poll, Waker};

use crate::atomic::{AtomicPtr, Ordering::Relaxed};
use crate::inbox::Inbox;
use crate::{Aborted, JoinHandle, Platform, Priority};

/// The right to poll a task once. A task has at most one at a time.
pub(crate) type Runnable = async_task::Runnable<Header>;

/// A thin pointer to a description, so that one store sets it.
type Label = Option<&'static &'static str>;

/// One live task, as [`Executor::for_each_task`](crate::Executor::for_each_task) reports it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TaskInfo {
    /// Where the task was spawned.
    pub location: &'static Location<'static>,
    /// The priority it was spawned with.
    pub priority: Priority,
    /// Whether it is queued to be polled.
    pub ready: bool,
    /// What its latest poll last passed to [`Executor::note_wait`](crate::Executor::note_wait).
    pub label: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Live,
    Aborting,
    Finished,
    Evicted,
}

/// The part of an executor that its tasks point to, and that may outlive it.
pub(crate) struct Shared {
    pub(crate) inbox: Inbox,
    /// The label of the poll in progress.
    pub(crate) label: Cell<Label>,
    /// The data of the running task's waker, and whether that task has asked for another poll.
    pub(crate) running: Cell<Option<NonNull<()>>>,
    pub(crate) again: Cell<bool>,
    tasks: RefCell<Vec<NonNull<Header>>>,
}

// SAFETY: other threads use only `inbox`, which is thread-safe. They can drop a `Shared` only after
// shutdown, when `tasks` is empty.
unsafe impl Send for Shared {}
// SAFETY: through a shared reference, other threads use only `inbox`.
unsafe impl Sync for Shared {}

impl Shared {
    pub(crate) fn new(inbox: Inbox) -> Self {
        Self {
            inbox,
            label: Cell::new(None),
            running: Cell::new(None),
            again: Cell::new(false),
            tasks: RefCell::new(Vec::new()),
        }
    }

    /// Applies `inspect`, which must not end a task, to the live task at `index`.
    pub(crate) fn inspect<R>(&self, index: usize, inspect: fn(&Header) -> R) -> Option<R> {
        let tasks = self.tasks.borrow();
        // SAFETY: a listed task is allocated, and the borrow keeps it listed.
        Some(inspect(unsafe { tasks.get(index)?.as_ref() }))
    }

    /// Drops the future of one live task, and schedules what is left of it. Returns false if there is none.
    ///
    /// # Safety
    ///
    /// Every live task has been polled before. No task is being polled, nor is polled or has its
    /// `Runnable` dropped until this returns.
    pub(crate) unsafe fn evict_one(&self) -> bool {
        let Some(header) = self.tasks.borrow().last().copied() else {
            return false;
        };
        // SAFETY: a listed task is allocated; `waker` keeps it so once it is off the list.
        let header = unsafe { header.as_ref() };
        let waker = header.retire(Stage::Evicted);
        // SAFETY: the first poll recorded where the future is pinned, and the caller vouches that
        // nothing else is using it. The new stage keeps `Body` from ever touching it again.
        unsafe { (header.drop_future)(header.future.get()) };
        waker.into_iter().for_each(Waker::wake);
        true
    }
}

/// A task's bookkeeping. Until shutdown, other threads touch only `shared` and `next`.
pub(crate) struct Header {
    pub(crate) shared: Arc<Shared>,
    pub(crate) priority: Priority,
    pub(crate) stage: Cell<Stage>,
    /// Meaningful only during a report, which fills it in, so that waking need not.
    pub(crate) ready: Cell<bool>,
    /// The next task in whichever queue holds the `Runnable`.
    next: AtomicPtr<()>,
    /// The position in `shared.tasks`.
    index: Cell<u32>,
    waker: Cell<Option<Waker>>,
    future: Cell<*mut ()>,
    drop_future: unsafe fn(*mut ()),
    location: &'static Location<'static>,
    label: Cell<Label>,
}

impl Header {
    /// The header behind a pointer from `Runnable::into_raw`.
    ///
    /// # Safety
    ///
    /// That `Runnable` is neither run nor dropped during `'a`.
    #[inline]
    pub(crate) unsafe fn of<'a>(task: NonNull<()>) -> &'a Self {
        // SAFETY: the pointer came from `into_raw`, and this copy is never dropped.
        let runnable = ManuallyDrop::new(unsafe { Runnable::from_raw(task) });
        // SAFETY: the header is in the task's allocation, which the caller keeps alive.
        unsafe { &*ptr::from_ref(runnable.metadata()) }
    }

    /// The link needs no ordering of its own: it belongs to whoever holds the `Runnable`.
    #[inline]
    pub(crate) fn next(&self) -> *mut () {
        self.next.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_next(&self, next: *mut ()) {
        self.next.store(next, Relaxed);
    }

    pub(crate) fn has_future(&self) -> bool {
        matches!(self.stage.get(), Stage::Live | Stage::Aborting)
    }

    pub(crate) fn info(&self) -> TaskInfo {
        TaskInfo {
            location: self.location,
            priority: self.priority,
            ready: self.ready.get(),
            label: self.label.get().copied(),
        }
    }

    /// Has the next poll end the task. Dropping the future here would run its destructors in the
    /// middle of the caller, which may even be that future.
    pub(crate) fn abort(&self) {
        if let Some(waker) = self.waker.take() {
            self.stage.set(Stage::Aborting);
            waker.wake_by_ref();
            self.waker.set(Some(waker));
        }
    }

    fn enlist(&self, waker: Waker) {
        let mut tasks = self.shared.tasks.borrow_mut();
        self.index
            .set(tasks.len().try_into().expect("too many tasks"));
        tasks.push(NonNull::from(self));
        self.waker.set(Some(waker));
    }

    /// Takes a task that has a future off the list, and returns the waker that kept it allocated.
    #[inline(never)]
    fn retire(&self, stage: Stage) -> Option<Waker> {
        self.stage.set(stage);
        let waker = self.waker.take()?;
        let mut tasks = self.shared.tasks.borrow_mut();
        let index = self.index.get();
        tasks.swap_remove(index as usize);
        if let Some(moved) = tasks.get(index as usize) {
            // SAFETY: a listed task is allocated.
            unsafe { moved.as_ref() }.index.set(index);
        }
        Some(waker)
    }
}

/// The future that `async-task` sees.
struct Body<P, F> {
    header: NonNull<Header>,
    future: ManuallyDrop<F>,
    /// The header points into this struct.
    _pinned: PhantomPinned,
    _platform: PhantomData<P>,
}

impl<P, F> Body<P, F> {
    fn header<'a>(&self) -> &'a Header {
        // SAFETY: the header shares an allocation with the body, and is dropped after it.
        unsafe { self.header.as_ref() }
    }

    /// # Safety
    ///
    /// `future` points to an `F` that is never used again.
    unsafe fn drop_future(future: *mut ()) {
        // SAFETY: the caller's promise.
        unsafe { future.cast::<F>().drop_in_place() }
    }
}

impl<P: Platform, F: Future> Future for Body<P, F> {
    type Output = Result<F::Output, Aborted>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let header = self.header();
        if header.stage.get() != Stage::Live {
            return Poll::Ready(Err(Aborted));
        }
        // SAFETY: nothing is moved out of the body.
        let future = unsafe { &raw mut self.get_unchecked_mut().future }.cast::<F>();
        header.future.set(future.cast());
        let shared = &*header.shared;
        shared
            .running
            .set(NonNull::new(context.waker().data().cast_mut()));
        loop {
            shared.label.set(None);
            // SAFETY: a live task has its future, which stays in place until it is dropped.
            if let Poll::Ready(output) = unsafe { Pin::new_unchecked(&mut *future) }.poll(context) {
                shared.again.set(false);
                shared.running.set(None);
                return Poll::Ready(Ok(output));
            }
            if !shared.again.get() {
                break;
            }
            shared.again.set(false);
            let is_live = header.stage.get() == Stage::Live;
            if !(is_live && P::current().is_some_and(|executor| executor.grant_poll())) {
                context.waker().wake_by_ref();
                break;
            }
        }
        shared.running.set(None);
        header.label.set(shared.label.get());
        Poll::Pending
    }
}

impl<P, F> Drop for Body<P, F> {
    // Inlined, this would add saved registers to every poll.
    #[inline(never)]
    fn drop(&mut self) {
        let header = self.header();
        if header.has_future() {
            header.retire(Stage::Finished);
            // SAFETY: the future was still there. This is the executor's thread, because others drop a
            // `Runnable` only at a closed inbox, and by then no task has a future.
            unsafe { ManuallyDrop::drop(&mut self.future) }
        }
    }
}

/// Allocates a task and lists it in `shared`.
///
/// # Safety
///
/// This is the thread of `shared`. The caller and `schedule` see to it that the task is run only there,
/// and that a `Runnable` is dropped elsewhere only after the task has lost its future.
#[track_caller]
pub(crate) unsafe fn create<P: Platform, F: Future + 'static>(
    shared: &Arc<Shared>,
    priority: Priority,
    future: F,
    schedule: impl Fn(Runnable) + Send + Sync + 'static,
) -> (Runnable, JoinHandle<F::Output>) {
    let builder = async_task::Builder::new().metadata(Header {
        shared: Arc::clone(shared),
        priority,
        stage: Cell::new(Stage::Live),
        ready: Cell::new(false),
        next: AtomicPtr::new(ptr::null_mut()),
        index: Cell::new(0),
        waker: Cell::new(None),
        future: Cell::new(ptr::null_mut()),
        drop_future: Body::<P, F>::drop_future,
        location: Location::caller(),
        label: Cell::new(None),
    });
    let body = |header| Body::<P, F> {
        header: NonNull::from_ref(header),
        future: ManuallyDrop::new(future),
        _pinned: PhantomPinned,
        _platform: PhantomData,
    };
    // SAFETY: the future and `schedule` are `'static`, and `schedule` is thread-safe. The caller
    // keeps the future on this thread. Its output is dropped by the run that made it, or goes to
    // the join handle, which is not `Send`. The header can be dropped anywhere: see `Shared`.
    let (runnable, task) = unsafe { builder.spawn_unchecked(body, schedule) };
    runnable.metadata().enlist(runnable.waker());
    (runnable, JoinHandle::new(task))
}
