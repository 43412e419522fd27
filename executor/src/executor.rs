//! The executor, and what it asks of the system beneath it.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::{Cell, OnceCell};
use core::fmt;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::task::Waker;

use crate::inbox::Inbox;
use crate::ready::ReadyQueue;
use crate::task::{self, Header, Runnable, Shared};
use crate::timers::Timers;
use crate::{JoinHandle, Observer, Priority, TaskInfo};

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
/// fn check<P: rel4_executor::Platform>() {
///     send::<rel4_executor::Executor<P>>();
/// }
/// ```
pub struct Executor<P: Platform> {
    ready: ReadyQueue,
    shared: Arc<Shared>,
    pub(crate) timers: Timers,
    polls: Cell<u64>,
    /// The value of `polls` that ends the turn.
    turn_end: Cell<u64>,
    /// Set during `run_turn` and `shutdown`, which must not nest.
    busy: Cell<bool>,
    shut_down: Cell<bool>,
    woken_remotely: Cell<bool>,
    observer: OnceCell<Box<dyn Observer>>,
    _platform: PhantomData<P>,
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
        Self {
            ready: ReadyQueue::default(),
            shared: Arc::new(Shared::new(Inbox::new(Box::new(wake), Box::new(defer)))),
            timers: Timers::default(),
            polls: Cell::new(0),
            turn_end: Cell::new(0),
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
        // SAFETY: an executor is neither `Send` nor `Sync`, so this is the executor's thread. `schedule`
        // sends every `Runnable` back here, until `shutdown` has dropped all futures.
        let (runnable, handle) =
            unsafe { task::create::<P, F>(&self.shared, priority, future, Self::schedule) };
        if !self.shut_down.get() {
            self.ready.push(runnable);
        }
        handle
    }

    /// Captures nothing, which spares `async-task` two atomic operations per wake.
    #[inline]
    fn schedule(runnable: Runnable) {
        match P::current() {
            Some(executor) if Arc::ptr_eq(&executor.shared, &runnable.metadata().shared) => {
                executor.ready.push(runnable);
            }
            _ => schedule_remotely(runnable),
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
    #[inline]
    pub fn run_turn_of(&self, polls: Option<u64>) -> bool {
        let _busy = self.enter();
        if self.timers.next_deadline().is_some() {
            self.fire_timers();
        }
        self.take_remote_wakes();
        self.turn_end
            .set(self.polls.get() + polls.unwrap_or(BUDGET));
        match self.observer.get() {
            None => self.run_ready(|runnable| _ = runnable.run()),
            Some(observer) => self.run_observed(&**observer),
        }
    }

    /// Tells `observer` of every poll from now on. Only the first call has an effect.
    pub fn observe(&self, observer: Box<dyn Observer>) {
        _ = self.observer.set(observer);
    }

    #[cold]
    #[inline(never)]
    fn run_observed(&self, observer: &dyn Observer) -> bool {
        let is_busy = self.run_ready(|runnable| {
            let header = runnable.metadata();
            observer.poll_begins(ptr::from_ref(header).addr(), header.info().location);
            self.shared.label.set(None);
            runnable.run();
            observer.poll_ends(self.shared.label.get().copied());
        });
        observer.turn_ends();
        is_busy
    }

    #[inline(always)]
    fn run_ready(&self, run: impl Fn(Runnable)) -> bool {
        while let Some(runnable) = self.ready.pop() {
            self.polls.update(|polls| polls + 1);
            run(runnable);
            if self.polls.get() >= self.turn_end.get() {
                return !self.ready.is_empty();
            }
        }
        false
    }

    /// Has the effect of `waker.wake_by_ref()`. If that would wake the running task and no other is
    /// ready, the task is polled again without a trip through the queue.
    #[inline]
    pub fn wake_again(&self, waker: &Waker) {
        match self.shared.running.get() {
            Some(running) if Some(running) == NonNull::new(waker.data().cast_mut()) => {
                self.shared.again.set(true);
            }
            _ => waker.wake_by_ref(),
        }
    }

    /// Makes the running poll the last of this turn.
    #[inline]
    pub fn end_turn(&self) {
        self.turn_end.set(0);
    }

    /// Counts one more poll of the running task, unless others are ready or the turn is over.
    #[inline]
    pub(crate) fn grant_poll(&self) -> bool {
        let granted = self.ready.is_empty() && self.polls.get() < self.turn_end.get();
        self.polls.update(|polls| polls + u64::from(granted));
        granted
    }

    /// Whether a task is ready or another thread has woken one. Timers do not count.
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty() || self.shared.inbox.has_tasks()
    }

    /// Announces that this thread is about to sleep, unless there is work: then it returns false.
    ///
    /// After true, sleep until `wake` is called or the [next deadline](Self::next_deadline) passes,
    /// then call [`end_sleep`](Self::end_sleep). Wakes from this thread itself never call `wake`.
    #[inline]
    pub fn prepare_sleep(&self) -> bool {
        self.ready.is_empty() && self.shared.inbox.prepare_sleep()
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
            while let Some(runnable) = self.ready.pop() {
                drop(runnable);
            }
            // SAFETY: tasks that were never polled were all in the ready queue. `_busy` rules out
            // polls and a nested shutdown, and the open inbox keeps whatever it is given.
            if !unsafe { self.shared.evict_one() } {
                break;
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
        self.polls.get()
    }

    /// Describes each live task, in no particular order and without allocating.
    pub fn for_each_task(&self, visit: impl FnMut(TaskInfo)) {
        self.take_remote_wakes();
        let clear = |header: &Header| header.ready.set(false);
        (0..)
            .map_while(|index| self.shared.inspect(index, clear))
            .for_each(drop);
        self.ready.mark();
        (0..)
            .map_while(|index| self.shared.inspect(index, Header::info))
            .for_each(visit);
    }

    /// Records what the running task is about to wait for. The label lasts until its next poll.
    #[inline]
    pub fn note_wait(&self, label: &'static &'static str) {
        self.shared.label.set(Some(label));
    }

    #[inline(never)]
    fn fire_timers(&self) {
        self.timers.fire(P::now());
    }

    #[inline]
    fn take_remote_wakes(&self) {
        self.shared.inbox.take(|runnable| {
            self.woken_remotely.set(true);
            self.ready.push(runnable);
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

#[cold]
#[inline(never)]
fn schedule_remotely(runnable: Runnable) {
    // Once pushed, the task may be freed, and with it the last other reference to the shared part.
    let shared = Arc::clone(&runnable.metadata().shared);
    shared.inbox.push(runnable);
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
