//! The executor, and what it asks of the system beneath it.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::{Cell, OnceCell};
use core::fmt;
use core::marker::PhantomData;
use core::ptr;
use core::task::Waker;

use crate::atomic::Ordering::AcqRel;
use crate::inbox::Inbox;
use crate::shared::Shared;
use crate::task::{self, LocalRef, Stage, Task};
use crate::timers::Timers;
use crate::{JoinHandle, LocalWaker, Observer, Priority, TaskInfo, waker};

/// The most polls in one turn. Timers, remote wakes and the caller's own work wait no longer.
const BUDGET: u64 = 64;

/// What an [`Executor`] needs from the system beneath it.
///
/// # Safety
///
/// [`current`](Self::current) never returns one executor to two threads, nor to an interrupt or
/// signal handler: a wake that finds its own executor there changes its queues without a lock.
pub unsafe trait Platform: Sized + 'static {
    /// The executor of the calling thread, or `None` on a thread without one.
    fn current() -> Option<&'static Executor<Self>>;

    /// Monotonic nanoseconds.
    fn now() -> u64;
}

/// The tasks and timers of one thread. Dropping it [shuts it down](Self::shutdown).
///
/// It stays on the thread that made it:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// fn check<P: rel4_executor::Platform + Send>() {
///     send::<rel4_executor::Executor<P>>();
/// }
/// ```
pub struct Executor<P: Platform> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) timers: Timers,
    /// Set during `run_turn` and `shutdown`, which must not nest.
    busy: Cell<bool>,
    shut_down: Cell<bool>,
    woken_remotely: Cell<bool>,
    observer: OnceCell<Box<dyn Observer>>,
    /// Its tasks are counted and queued without atomics, so it is neither `Send` nor `Sync`.
    _platform: PhantomData<(P, *const ())>,
}

impl<P: Platform> Executor<P> {
    /// An executor without tasks.
    ///
    /// Another thread calls `wake` when it has queued a task and this thread may be asleep, at most
    /// once per [`prepare_sleep`](Self::prepare_sleep). The call can come before the sleep begins,
    /// and must then cut it short. It can also come late, even after shutdown: `wake` is dropped,
    /// on any thread, when the executor and all its wakers are gone.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        Self::with_deferral(wake, || false)
    }

    /// Like [`new`](Self::new), but the other thread asks `defer` first. If that returns true, it has
    /// seen to a later wake-up, and further wakes call `wake` as if there had been none.
    pub fn with_deferral(
        wake: impl Fn() + Send + Sync + 'static,
        defer: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let inbox = Inbox::new(Box::new(wake), Box::new(defer));
        Self {
            shared: Arc::new(Shared::new(inbox, waker::vtable::<P>())),
            timers: Timers::default(),
            busy: Cell::new(false),
            shut_down: Cell::new(false),
            woken_remotely: Cell::new(false),
            observer: OnceCell::new(),
            _platform: PhantomData,
        }
    }

    /// Queues `future` as a new task. After shutdown the future is dropped at once.
    ///
    /// The task lives until it finishes, is aborted or is shut down, even if nothing can wake it.
    #[track_caller]
    pub fn spawn<F: Future + 'static>(
        &self,
        priority: Priority,
        future: F,
    ) -> JoinHandle<F::Output> {
        // SAFETY: an executor is neither `Send` nor `Sync`, so this is its thread. The handle is the
        // task's only one.
        unsafe {
            let task = task::create(&self.shared, priority, future);
            match self.shut_down.get() {
                // No task is polled after shutdown, and this one is in no queue.
                true => task.abort_now(),
                false => task.schedule(),
            }
            JoinHandle::new(task)
        }
    }

    /// Fires due timers, takes wakes from other threads, and polls up to 64 tasks. Returns whether
    /// tasks are still ready.
    ///
    /// # Panics
    ///
    /// If called from one of this executor's tasks.
    #[inline]
    pub fn run_turn(&self) -> bool {
        self.run_turn_of(None)
    }

    /// Like [`run_turn`](Self::run_turn), with another limit on the polls if one is given.
    #[inline(always)]
    pub fn run_turn_of(&self, polls: Option<u64>) -> bool {
        let _busy = self.enter();
        self.begin_turn(&self.shared, polls.unwrap_or(BUDGET));
        self.take_remote_wakes();
        match self.observer.get() {
            None => Self::run_unobserved(&self.shared),
            Some(observer) => self.run_observed(&**observer),
        }
    }

    /// Alternates turns and sleeps, at less cost than the separate calls have. It ends after a turn that
    /// leaves work, or after the first if there is an [observer](Self::observe). Returns whether tasks
    /// are still ready.
    ///
    /// After each turn `may_sleep` says whether to go on, and must wake no task. Then `sleep` is called as
    /// after [`prepare_sleep`](Self::prepare_sleep). Other threads take this one to be asleep until the end.
    ///
    /// # Panics
    ///
    /// If called from one of this executor's tasks, or if a closure runs it or shuts it down.
    #[inline(always)]
    pub fn run_turns(&self, may_sleep: impl Fn() -> bool, sleep: impl Fn()) -> bool {
        let (_busy, shared) = (self.enter(), &*self.shared);
        self.begin_turn(shared, BUDGET);
        self.take_remote_wakes();
        if let Some(observer) = self.observer.get() {
            return self.run_observed(&**observer);
        }
        loop {
            let is_busy = Self::run_unobserved(shared);
            if is_busy || !may_sleep() || !shared.inbox.prepare_sleep() {
                shared.inbox.end_sleep();
                return is_busy;
            }
            sleep();
            self.begin_turn(shared, BUDGET);
        }
    }

    /// The caller passes `self.shared`, which then stays in a register.
    #[inline(always)]
    fn begin_turn(&self, shared: &Shared, polls: u64) {
        if self.timers.next_deadline().is_some() {
            self.fire_timers();
        }
        shared.turn_end.set(shared.polls.get() + polls);
    }

    #[inline(always)]
    fn run_unobserved(shared: &Shared) -> bool {
        // SAFETY: `run_ready` makes the same promise.
        Self::run_ready(shared, |task| unsafe { task::run(task) })
    }

    /// Tells `observer` of every poll from now on. Only the first call has an effect.
    pub fn observe(&self, observer: Box<dyn Observer>) {
        _ = self.observer.set(observer);
    }

    #[cold]
    #[inline(never)]
    fn run_observed(&self, observer: &dyn Observer) -> bool {
        let is_busy = Self::run_ready(&self.shared, |task| {
            // SAFETY: the executor has a reference to a queued task, and `run_ready` makes `run`'s promise.
            // The task is the running one only for its turn, since the observer may wake it.
            unsafe {
                let own = LocalRef::new(task);
                self.shared.forget_running();
                observer.poll_begins(task.addr().get(), own.info().location);
                self.shared.set_running(task.as_ptr());
                // With no polls left the task is not polled again in place, which the observer would miss.
                let end = self.shared.turn_end.replace(self.shared.polls.get());
                task::run(task);
                // Zero means that the poll has ended the turn.
                (self.shared.turn_end).update(|now| if now == 0 { 0 } else { end });
                self.shared.forget_running();
                observer.poll_ends(own.info().label);
            }
        });
        observer.turn_ends();
        is_busy
    }

    /// Passes `run` each task that the ready queue gives up, as the running one. The caller has
    /// [entered](Self::enter), so no other is in its turn.
    #[inline(always)]
    fn run_ready(shared: &Shared, run: impl Fn(Task)) -> bool {
        let mut is_busy = false;
        while let Some(task) = shared.ready.pop() {
            shared.polls.update(|polls| polls + 1);
            // SAFETY: no poll is in progress, and a task forgets that it runs before it is freed.
            unsafe { shared.set_running(task.as_ptr()) };
            run(task);
            if shared.polls.get() >= shared.turn_end.get() {
                is_busy = !shared.ready.is_empty();
                break;
            }
        }
        // SAFETY: no poll is in progress.
        unsafe { shared.set_running(ptr::null()) };
        is_busy
    }

    /// If `waker` is the one that the running poll was given, a cheaper one for the same task. That then
    /// [waits for](Self::note_wait) `label`.
    #[inline(always)]
    pub fn running_waker(&self, waker: &Waker, label: &'static &'static str) -> Option<LocalWaker> {
        // SAFETY: this is the executor's thread, and the executor has a reference to the running task.
        let task = unsafe { LocalRef::new(self.shared.running_with(waker)?) };
        task.label.set(Some(label));
        Some(LocalWaker::of_task(task))
    }

    /// Has the effect of `waker.wake_by_ref()`. If that would wake the running task and no other is
    /// ready, the task is polled again without a trip through the queue.
    #[inline]
    pub fn wake_again(&self, waker: &Waker) {
        match self.shared.running_with(waker) {
            Some(_) => self.shared.again.set(true),
            None => waker.wake_by_ref(),
        }
    }

    /// Makes the running poll the last of this turn.
    #[inline]
    pub fn end_turn(&self) {
        self.shared.turn_end.set(0);
    }

    /// Whether a task is ready or another thread has woken one. Timers do not count.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.shared.ready.is_empty() || self.shared.inbox.has_tasks()
    }

    /// Announces that this thread is about to sleep, unless there is work: then it returns false.
    ///
    /// After true, sleep until `wake` is called or the [next deadline](Self::next_deadline) passes,
    /// then call [`end_sleep`](Self::end_sleep). Wakes from this thread itself never call `wake`.
    #[inline]
    pub fn prepare_sleep(&self) -> bool {
        self.shared.ready.is_empty() && self.shared.inbox.prepare_sleep()
    }

    /// Announces that this thread is awake, so that others need not call `wake`.
    #[inline]
    pub fn end_sleep(&self) {
        self.shared.inbox.end_sleep();
    }

    /// When the earliest timer is due, on the clock of [`Platform::now`].
    #[inline]
    pub fn next_deadline(&self) -> Option<u64> {
        self.timers.next_deadline()
    }

    /// Drops the future of every task, on this thread and without waiting for any other.
    ///
    /// Their join handles give [`Aborted`](crate::Aborted), and their wakers do nothing.
    ///
    /// # Panics
    ///
    /// If called from one of this executor's tasks.
    pub fn shutdown(&self) {
        let _busy = self.enter();
        self.shut_down.set(true);
        loop {
            while let Some(task) = self.shared.ready.pop() {
                // SAFETY: the executor has a reference to a queued task. After the abort its turn polls
                // nothing, and `_busy` rules out other turns.
                unsafe {
                    LocalRef::new(task).abort();
                    task::run(task);
                }
            }
            match self.shared.last_listed() {
                // SAFETY: a listed task is running, so the executor has a reference to it.
                Some(task) => unsafe { LocalRef::new(task).abort_now() },
                None => break,
            }
        }
        self.shared.inbox.close();
    }

    /// Whether another thread has ever woken a task.
    #[inline]
    pub fn was_woken_remotely(&self) -> bool {
        self.woken_remotely.get()
    }

    /// How many times a task has been run.
    #[inline]
    pub fn polls(&self) -> u64 {
        self.shared.polls.get()
    }

    /// Describes each live task, in no particular order and without allocating.
    pub fn for_each_task(&self, visit: impl FnMut(TaskInfo)) {
        self.take_remote_wakes();
        let tasks = (0..).map_while(|index| self.shared.listed(index));
        // SAFETY: a listed task is allocated.
        tasks
            .map(|task| unsafe { task.as_ref() }.info())
            .for_each(visit);
    }

    /// Records what the running task is about to wait for. The label lasts until its next poll.
    #[inline]
    pub fn note_wait(&self, label: &'static &'static str) {
        if let Some(task) = self.shared.running() {
            // SAFETY: the running task is allocated.
            unsafe { task.as_ref() }.label.set(Some(label));
        }
    }

    #[inline(never)]
    fn fire_timers(&self) {
        self.timers.fire(P::now());
    }

    #[inline]
    fn take_remote_wakes(&self) {
        if self.shared.inbox.has_tasks() {
            self.take_inbox();
        }
    }

    #[cold]
    #[inline(never)]
    fn take_inbox(&self) {
        self.woken_remotely.set(true);
        // SAFETY: this is the executor's thread, and the inbox hands over a reference with each task.
        self.shared.inbox.take(|task| unsafe {
            let header = task.as_ref();
            // Pairs with the swap of a waker that found the flag set, and so left the wake to us.
            (header.remote.is_woken).swap(header.stage.get() != Stage::Running, AcqRel);
            task::schedule(task);
            task::release(task);
        });
    }

    #[inline]
    fn enter(&self) -> Busy<'_> {
        assert!(
            !self.busy.replace(true),
            "an executor cannot be run or shut down from inside one of its tasks"
        );
        Busy(&self.busy)
    }
}

/// Clears `Executor::busy`, also when a task's panic unwinds.
struct Busy<'a>(&'a Cell<bool>);

impl Drop for Busy<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(false);
    }
}

impl<P: Platform> Drop for Executor<P> {
    fn drop(&mut self) {
        self.shutdown();
    }
}

impl<P: Platform> fmt::Debug for Executor<P> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Executor")
            .field("polls", &self.polls())
            .finish_non_exhaustive()
    }
}
