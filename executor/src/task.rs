//! A task's allocation: its header, and then its future or that future's result.
//!
//! ```text
//! Running ──┬── its future is done ──> HasOutput ── the handle takes or drops that ──┐
//!           └── an abort, or shutdown ───────────────────────────────────────────────┴──> Empty
//! ```
//!
//! Only the executor's thread touches the future, the output and the header's cells. So a wake on that
//! thread needs no atomic operation. Other threads use only `shared` and `remote`.
//!
//! Two counts keep the allocation. [`LocalRef`]s are counted without atomics, and together they hold one
//! of the atomic references, of which each `Waker` and the inbox have one too. The executor has a
//! `LocalRef` while the task runs or is in the ready queue, so whoever frees it finds it `Empty`.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::{Cell, UnsafeCell};
use core::mem::{self, ManuallyDrop};
use core::ops::Deref;
use core::panic::Location;
use core::pin::Pin;
use core::ptr::NonNull;
use core::task::{Context, Poll, Waker};

use crate::Priority;
use crate::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use crate::shared::Shared;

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
    Running,
    HasOutput,
    Empty,
}

/// A pointer to a task, which by itself keeps nothing alive.
pub(crate) type Task = NonNull<Header>;

/// What other threads use of a task.
pub(crate) struct Remote {
    references: AtomicUsize,
    /// Set from a remote wake until the executor has taken that, and for good once the task has ended.
    pub(crate) is_woken: AtomicBool,
    /// The next task in the inbox. It belongs to whoever has set `is_woken`, and then to the inbox.
    pub(crate) next: AtomicPtr<Header>,
}

/// Has loom check that every other thread's use came before the task was freed.
#[cfg(rel4_loom)]
impl Drop for Remote {
    fn drop(&mut self) {
        self.references.with_mut(|count| assert_eq!(*count, 0));
        self.next.with_mut(|_| ());
    }
}

/// The functions that know the future's type.
struct Functions {
    poll: unsafe fn(Task),
    abort: unsafe fn(Task),
    output: unsafe fn(Task) -> *mut (),
    free: unsafe fn(Task),
}

pub(crate) struct Header {
    pub(crate) shared: Arc<Shared>,
    pub(crate) remote: Remote,
    /// The next task in the ready queue.
    pub(crate) next: Cell<Option<Task>>,
    /// What to do at the task's turn: poll it, abort it, send it to the back, or let go of it if it has ended in the queue.
    turn: Cell<unsafe fn(Task)>,
    functions: &'static Functions,
    local_references: Cell<usize>,
    /// The position in the executor's list of running tasks.
    pub(crate) index: Cell<u32>,
    pub(crate) priority: Priority,
    /// Also set for good once the task has ended, so that no wake queues it.
    is_queued: Cell<bool>,
    is_aborted: Cell<bool>,
    pub(crate) stage: Cell<Stage>,
    pub(crate) has_handle: Cell<bool>,
    pub(crate) joiner: Cell<Option<Waker>>,
    location: &'static Location<'static>,
    /// A thin pointer to a description, so that one store sets it.
    pub(crate) label: Cell<Option<&'static &'static str>>,
}

#[repr(C)]
struct Allocation<F: Future> {
    header: Header,
    content: UnsafeCell<Content<F>>,
}

#[repr(C)]
union Content<F: Future> {
    future: ManuallyDrop<F>,
    _output: ManuallyDrop<F::Output>,
}

impl Header {
    pub(crate) fn info(&self) -> TaskInfo {
        TaskInfo {
            location: self.location,
            priority: self.priority,
            ready: self.is_queued.get(),
            label: self.label.get().copied(),
        }
    }
}

/// A counted reference for the executor's thread.
pub(crate) struct LocalRef(Task);

impl LocalRef {
    /// # Safety
    /// This is the executor's thread, and another `LocalRef` to the task exists.
    #[inline]
    pub(crate) unsafe fn new(task: Task) -> Self {
        let new = Self(task);
        // Counting to 2^64 would take centuries.
        new.local_references.update(|count| count + 1);
        new
    }

    #[inline]
    pub(crate) fn into_raw(self) -> Task {
        ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `task` came from [`into_raw`](Self::into_raw) on this thread, and is taken back once.
    #[inline]
    pub(crate) unsafe fn from_raw(task: Task) -> Self {
        Self(task)
    }

    #[inline(always)]
    pub(crate) fn schedule(&self) {
        // SAFETY: `self` keeps the task, and cannot leave the executor's thread.
        unsafe { schedule(self.0) };
    }

    /// Has the next turn end the task. Dropping the future here would run its destructors in the
    /// middle of the caller, which may even be that future.
    pub(crate) fn abort(&self) {
        if self.stage.get() == Stage::Running {
            self.is_aborted.set(true);
            self.turn.set(self.functions.abort);
            self.schedule();
        }
    }

    /// # Safety
    /// The task is running, and no poll is in progress.
    pub(crate) unsafe fn abort_now(&self) {
        // SAFETY: the caller's promise, and a `LocalRef` is on the executor's thread.
        unsafe { (self.functions.abort)(self.0) };
    }

    /// # Safety
    /// `T` is the output of the task's future.
    pub(crate) unsafe fn take_output<T>(&self) -> Option<T> {
        (self.stage.get() == Stage::HasOutput).then(|| {
            self.stage.set(Stage::Empty);
            // SAFETY: the stage said that the output is there, and now says that it is gone.
            unsafe { (self.functions.output)(self.0).cast::<T>().read() }
        })
    }
}

impl Deref for LocalRef {
    type Target = Header;

    #[inline]
    fn deref(&self) -> &Header {
        // SAFETY: a `LocalRef` keeps the allocation.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for LocalRef {
    #[inline(always)]
    fn drop(&mut self) {
        self.local_references.update(|count| count - 1);
        if self.local_references.get() == 0 {
            core::hint::cold_path();
            // SAFETY: the local references had one atomic reference between them.
            unsafe { release(self.0) };
        }
    }
}

/// Puts a task in the ready queue, unless it is there or has ended.
///
/// # Safety
/// This is the executor's thread, and the task is allocated.
#[inline(always)]
pub(crate) unsafe fn schedule(task: Task) {
    // SAFETY: the caller's promise.
    let header = unsafe { task.as_ref() };
    if !header.is_queued.get() {
        header.is_queued.set(true);
        // SAFETY: the task runs, so the executor's reference keeps it until it has been popped.
        unsafe { header.shared.ready.push(task) };
    } else {
        wake_queued(task, header);
    }
}

/// A poll that wakes its own task again, as a yield does, must let in the tasks that it has made ready
/// since the first wake. So the task gives up its place in the queue when it gets there.
#[cold]
fn wake_queued(task: Task, header: &Header) {
    /// # Safety
    /// As for [`run`].
    unsafe fn go_to_back(task: Task) {
        // SAFETY: a queued task is allocated, and this is the executor's thread.
        unsafe {
            task.as_ref().turn.set(task.as_ref().functions.poll);
            schedule(task);
        }
    }

    let is_polled = header.shared.running() == Some(task) && header.stage.get() == Stage::Running;
    if is_polled && header.next.get().is_some() && !header.is_aborted.get() {
        header.turn.set(go_to_back);
    }
}

/// Gives a task its turn.
///
/// # Safety
/// The ready queue has just given it up. No other task is in its turn. Unless the task has been aborted
/// or has ended, it is the [running](Shared::set_running) one.
#[inline(always)]
pub(crate) unsafe fn run(task: Task) {
    // SAFETY: a queued task is allocated, and `turn` always fits its type and its stage.
    unsafe {
        let header = task.as_ref();
        header.is_queued.set(false);
        header.turn.get()(task);
    }
}

/// Adds an atomic reference.
///
/// # Safety
/// The task is allocated.
#[inline]
pub(crate) unsafe fn retain(task: Task) {
    // SAFETY: the caller's promise. Counting to 2^64 would take centuries.
    unsafe { remote(task) }.references.fetch_add(1, Relaxed);
}

/// Drops an atomic reference, on any thread.
///
/// # Safety
/// The caller has one, and gives it up.
#[inline(never)]
pub(crate) unsafe fn release(task: Task) {
    // SAFETY: the caller's reference keeps the task until this step.
    if unsafe { remote(task) }.references.fetch_sub(1, Release) == 1 {
        // Pairs with the Release above on other threads: their uses come before the freeing.
        fence(Acquire);
        // SAFETY: that was the last reference. So the task is `Empty` and has no joiner, and what is
        // left of it can be dropped on any thread.
        unsafe { (task.as_ref().functions.free)(task) };
    }
}

/// # Safety
/// The task is allocated during `'a`.
#[inline]
pub(crate) unsafe fn remote<'a>(task: Task) -> &'a Remote {
    // SAFETY: the caller's promise. No reference covers the header's cells.
    unsafe { &(*task.as_ptr()).remote }
}

/// Allocates a task. Returns the reference for its handle.
///
/// # Safety
/// This is the thread of `shared`.
#[track_caller]
pub(crate) unsafe fn create<F: Future + 'static>(
    shared: &Arc<Shared>,
    priority: Priority,
    future: F,
) -> LocalRef {
    let header = Header {
        shared: Arc::clone(shared),
        remote: Remote {
            references: AtomicUsize::new(1),
            is_woken: AtomicBool::new(false),
            next: AtomicPtr::default(),
        },
        next: Cell::new(None),
        turn: Cell::new(Allocation::<F>::poll),
        functions: &Functions {
            poll: Allocation::<F>::poll,
            abort: Allocation::<F>::abort,
            output: |task| Allocation::<F>::content(task).cast(),
            free: Allocation::<F>::free,
        },
        // The executor's and the handle's.
        local_references: Cell::new(2),
        index: Cell::new(0),
        priority,
        is_queued: Cell::new(false),
        is_aborted: Cell::new(false),
        stage: Cell::new(Stage::Running),
        has_handle: Cell::new(true),
        joiner: Cell::new(None),
        location: Location::caller(),
        label: Cell::new(None),
    };
    let content = UnsafeCell::new(Content {
        future: ManuallyDrop::new(future),
    });
    let task =
        LocalRef(NonNull::from_mut(Box::leak(Box::new(Allocation { header, content }))).cast());
    // SAFETY: the task is running, and `end` takes it off the list.
    unsafe { shared.enlist(task.0) };
    task
}

impl<F: Future> Allocation<F> {
    /// Where the future or the output is.
    #[inline]
    fn content(task: Task) -> *mut Content<F> {
        let offset = mem::offset_of!(Self, content);
        task.as_ptr().wrapping_byte_add(offset).cast()
    }

    /// # Safety
    /// As for [`run`], for a running task with this future.
    unsafe fn poll(task: Task) {
        // SAFETY: the executor's reference keeps the task until `finish`.
        let header = unsafe { task.as_ref() };
        let shared = &*header.shared;
        // SAFETY: the task is the running one until this returns.
        let context = &mut Context::from_waker(unsafe { shared.running_waker() });
        // SAFETY: a panic has ended the poll, so the future is not in use.
        let on_panic = OnDrop(|| unsafe { Self::abort(task) });
        loop {
            header.label.set(None);
            // SAFETY: a running task has its future, which stays in place until it is dropped. Turns
            // do not nest, so nothing else uses it.
            let future = unsafe { Pin::new_unchecked(&mut *Self::content(task).cast::<F>()) };
            if let Poll::Ready(output) = future.poll(context) {
                mem::forget(on_panic);
                // SAFETY: the poll is over.
                return unsafe { Self::finish(task, Some(output)) };
            }
            if !shared.wants_another_poll() {
                return mem::forget(on_panic);
            }
        }
    }

    /// # Safety
    /// As for [`finish`](Self::finish).
    unsafe fn abort(task: Task) {
        // SAFETY: the caller's promise.
        unsafe { Self::finish(task, None) }
    }

    /// Drops the future, and leaves `output` for the handle.
    ///
    /// # Safety
    /// This is the executor's thread. The task is running and has this future, which is not in use.
    // Inlined, this would add saved registers to every poll.
    #[inline(never)]
    unsafe fn finish(task: Task, output: Option<F::Output>) {
        // SAFETY: the caller's promise.
        let task = unsafe { end(task) };
        let _wake_joiner = OnDrop(|| task.joiner.take().into_iter().for_each(Waker::wake));
        let content = Self::content(task.0);
        // SAFETY: the future was there, and since `end` nothing else reaches it.
        unsafe { content.cast::<F>().drop_in_place() };
        if let Some(output) = output.filter(|_| task.has_handle.get()) {
            // SAFETY: the future has made room, and the stage tells the handle what is there.
            unsafe { content.cast::<F::Output>().write(output) };
            task.stage.set(Stage::HasOutput);
        }
    }

    /// # Safety
    /// The task has this future's type and no reference left.
    unsafe fn free(task: Task) {
        // SAFETY: `create` leaked the box. The content is a union, so only the header is dropped.
        drop(unsafe { Box::from_raw(task.cast::<Self>().as_ptr()) });
    }
}

/// Takes a task off the executor's list, and has wakes pass it by. Returns a reference for the caller.
///
/// # Safety
/// This is the executor's thread, and the task is running.
#[inline(never)]
unsafe fn end(task: Task) -> LocalRef {
    /// # Safety
    /// The executor's reference was left to the ready queue, which has given the task up.
    unsafe fn let_go(task: Task) {
        // SAFETY: the caller's promise.
        let task = unsafe { LocalRef::from_raw(task) };
        task.is_queued.set(true);
        task.shared.forget_running();
    }

    // SAFETY: a running task has the executor's reference.
    let (own, executors) = unsafe { (LocalRef::new(task), LocalRef::from_raw(task)) };
    own.stage.set(Stage::Empty);
    own.remote.is_woken.swap(true, AcqRel);
    own.shared.delist(&own);
    own.shared.forget_running();
    if own.is_queued.replace(true) {
        own.turn.set(let_go);
        mem::forget(executors);
    }
    own
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
