//! Ways to poll a future without a runtime.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

pub const THREADS: usize = 3;
pub const ROUNDS: usize = if cfg!(miri) { 8 } else { 2000 };
/// After this long a wake-up counts as lost.
const PATIENCE: Duration = Duration::from_secs(60);

/// Its flag is relaxed, so that it orders nothing for the code under test.
struct Woken(AtomicBool, Thread);

impl Woken {
    fn new() -> Arc<Self> {
        Arc::new(Self(AtomicBool::new(false), thread::current()))
    }
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
        self.1.unpark();
    }
}

/// Polls the future only after a wake-up.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, woken) = (pin!(future), Woken::new());
    let waker = Waker::from(woken.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let start = std::time::Instant::now();
        while !woken.0.swap(false, Relaxed) {
            assert!(start.elapsed() < PATIENCE, "a wake-up was lost");
            thread::park_timeout(PATIENCE);
        }
    }
}

/// Polls the future once, and drops it after the other threads have had a chance to complete it.
pub fn give_up<F: Future>(future: F) -> Poll<F::Output> {
    let mut future = pin!(future);
    let poll = (future.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
    thread::yield_now();
    poll
}

/// Runs `body` on `THREADS` threads at once, each with its number.
pub fn on_threads(body: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for number in 0..THREADS {
            let body = &body;
            scope.spawn(move || body(number));
        }
    });
}

/// A future that has been polled once, and waits.
pub struct Waiter<F> {
    future: Pin<Box<F>>,
    woken: Arc<Woken>,
}

impl<F: Future> Waiter<F> {
    #[track_caller]
    pub fn new(future: F) -> Self {
        let mut this = Self {
            future: Box::pin(future),
            woken: Woken::new(),
        };
        assert!(this.poll().is_pending(), "it did not have to wait");
        this
    }

    fn poll(&mut self) -> Poll<F::Output> {
        let waker = Waker::from(self.woken.clone());
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }

    pub fn is_woken(&self) -> bool {
        self.woken.0.load(Relaxed)
    }

    /// The output of a future that has been woken.
    #[track_caller]
    pub fn finish(mut self) -> F::Output {
        assert!(self.is_woken(), "it was not woken");
        match self.poll() {
            Poll::Ready(output) => output,
            Poll::Pending => panic!("it was woken, but still waits"),
        }
    }
}
