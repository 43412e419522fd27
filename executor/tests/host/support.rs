//! A platform for the host, and probes that record what happens to tasks.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use rel4_executor::{Executor, JoinHandle, Platform, Priority};

pub struct Host;

pub type Sleep = rel4_executor::Sleep<Host>;
pub type Timeout<F> = rel4_executor::Timeout<Host, F>;

thread_local! {
    static CURRENT: Cell<Option<&'static Executor<Host>>> = const { Cell::new(None) };
    pub static CLOCK: Cell<u64> = const { Cell::new(0) };
    pub static CLOCK_READS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: the executor is thread-local, and there are no signal handlers.
unsafe impl Platform for Host {
    fn current() -> Option<&'static Executor<Self>> {
        CURRENT.get()
    }

    fn now() -> u64 {
        CLOCK_READS.set(CLOCK_READS.get() + 1);
        CLOCK.get()
    }
}

/// The calling thread's executor, and the means to drive it.
pub struct Runtime {
    executor: &'static Executor<Host>,
    /// One message for each call of the executor's `wake`.
    pub doorbell: mpsc::Receiver<()>,
}

impl Runtime {
    pub fn new() -> Self {
        let (ring, doorbell) = mpsc::channel();
        let executor = Box::leak(Box::new(Executor::new(move || _ = ring.send(()))));
        CURRENT.set(Some(executor));
        CLOCK.set(0);
        CLOCK_READS.set(0);
        Self { executor, doorbell }
    }

    pub fn run_until_idle(&self) {
        while self.run_turn() {}
    }

    pub fn advance_to(&self, nanos: u64) {
        CLOCK.set(nanos);
        self.run_until_idle();
    }

    /// Runs `future` as a task. Sleeping jumps to the next deadline, or waits for the doorbell.
    pub fn block_on<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> T {
        let mut task = spawn(future);
        loop {
            self.run_turn();
            if let Poll::Ready(output) = poll_once(&mut task) {
                return output.unwrap();
            }
            if self.prepare_sleep() {
                match self.next_deadline() {
                    Some(deadline) => CLOCK.set(deadline.max(CLOCK.get())),
                    None => (self.doorbell.recv_timeout(Duration::from_secs(60)))
                        .expect("a lost wake-up"),
                }
                self.end_sleep();
            }
        }
    }
}

impl std::ops::Deref for Runtime {
    type Target = Executor<Host>;

    fn deref(&self) -> &Self::Target {
        self.executor
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.shutdown();
    }
}

pub fn executor() -> &'static Executor<Host> {
    Host::current().unwrap()
}

pub fn spawn<F: Future + 'static>(future: F) -> JoinHandle<F::Output> {
    executor().spawn(Priority::DEFAULT, future)
}

pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

pub fn live_tasks(executor: &Executor<Host>) -> usize {
    let mut count = 0;
    executor.for_each_task(|_| count += 1);
    count
}

/// Events in the order they happened.
#[derive(Clone, Default)]
pub struct Log<T>(Rc<RefCell<Vec<T>>>);

impl<T> Log<T> {
    pub fn push(&self, event: T) {
        self.0.borrow_mut().push(event);
    }

    pub fn take(&self) -> Vec<T> {
        self.0.take()
    }
}

/// Counts the drops of its guards. A drop on another thread than the guard's own counts 1,000.
#[derive(Default)]
pub struct Drops(Arc<AtomicUsize>);

pub struct Guard(Arc<AtomicUsize>, ThreadId);

impl Drops {
    pub fn guard(&self) -> Guard {
        Guard(self.0.clone(), thread::current().id())
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let at_home = thread::current().id() == self.1;
        self.0.fetch_add(if at_home { 1 } else { 1000 }, SeqCst);
    }
}

/// Calls a function when dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Spawns a task that never finishes and calls `on_poll` each time it is woken, and runs it once
/// to get its waker.
pub fn parked(
    executor: &Executor<Host>,
    priority: Priority,
    mut on_poll: impl FnMut() + 'static,
) -> (JoinHandle<()>, Waker) {
    let slot = Rc::new(Cell::new(None));
    let mut first_poll = Some(slot.clone());
    let future = poll_fn(move |context| {
        match first_poll.take() {
            Some(slot) => slot.set(Some(context.waker().clone())),
            None => on_poll(),
        }
        Poll::Pending
    });
    let task = executor.spawn(priority, future);
    while executor.run_turn() {}
    (task, slot.take().unwrap())
}

/// A [`parked`] task that owns `value`.
pub fn holding(executor: &Executor<Host>, value: impl Sized + 'static) -> (JoinHandle<()>, Waker) {
    parked(executor, Priority::DEFAULT, move || {
        _ = std::hint::black_box(&value)
    })
}
