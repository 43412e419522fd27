//! Runs a model, and a runtime inside one.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::future::poll_fn;
use std::ptr;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use rel4::__models::channel::Channels;
use rel4::__models::reactor::{self, Reactor, ThreadWaker, vectors};
use rel4::__models::syscall::Queue;
use rel4::__models::{DEFAULT_PRIORITY, Thread};
use rel4_sys::extension::ring::{Control, Ring, Word};
use uintr_rt::{Backend, Receiver};

use crate::kernel::{self, Tcb};

/// Explores `model` with this many preemptions, or with `LOOM_MAX_PREEMPTIONS`. It must return each
/// of `outcomes` and no other, which shows that it reaches both sides of its race.
pub fn check<T: Ord + Debug + Send + 'static>(
    preemptions: usize,
    outcomes: impl IntoIterator<Item = T>,
    model: impl Fn() -> T + Send + Sync + 'static,
) {
    kernel::boot();
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5000;
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = seen.clone();
    builder.check(move || {
        let outcome = model();
        record.lock().unwrap().insert(outcome);
    });
    assert_eq!(*seen.lock().unwrap(), BTreeSet::from_iter(outcomes));
}

/// The parts of a thread's runtime.
pub struct Runtime {
    pub tcb: Tcb,
    pub queue: Option<Queue>,
    /// What its wakers take it to have. On the host every sender has core 0 and the default priority.
    pub core: usize,
    pub priority: u8,
}

impl Runtime {
    pub fn new(tcb: &Tcb) -> Self {
        Self {
            tcb: tcb.clone(),
            queue: None,
            core: 0,
            priority: DEFAULT_PRIORITY,
        }
    }

    /// Runs the SDK's loop on the calling loom thread, until `main` is done.
    pub fn run<F: Future + 'static>(self, main: F) -> F::Output {
        self.tcb.enter();
        let thread = Arc::new(Thread {
            core: self.core,
            priority: self.priority,
            ..Thread::initial()
        });
        let waker = ThreadWaker::new(thread, [self.tcb.doorbell(vectors::WAKE); 2], ());
        let notification = self.tcb.cspace.mint(&self.tcb.notification, 0);
        // SAFETY: the slot holds the notification of the thread that was just entered, and stays.
        let reactor = unsafe {
            Reactor::new(
                Receiver::new(notification, true),
                notification,
                Backend::Notify,
                waker,
            )
        };
        let sources = (self.queue, Channels::default());
        reactor::run(|| (reactor, sources), |_, _| unreachable!(), || main)
    }
}

/// Has the loop flush and poll its sources once, without sleeping.
pub async fn next_turn() {
    let mut has_yielded = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        reactor::current().executor.end_turn();
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// The shared memory of a ring. loom's atomics cannot be made from zeroed pages.
pub struct RingMemory<const WORDS: usize> {
    control: Control,
    entries: Vec<[Word; WORDS]>,
}

impl<const WORDS: usize> RingMemory<WORDS> {
    pub fn new(capacity: usize) -> Self {
        let entry = |_| std::array::from_fn(|_| Word::default());
        Self {
            control: Control::default(),
            entries: (0..capacity).map(entry).collect(),
        }
    }

    /// # Safety
    /// `self` neither moves nor is dropped while the ring is in use.
    pub unsafe fn ring(&self) -> Ring<'static, WORDS> {
        // SAFETY: the caller keeps the memory in place.
        let this = unsafe { &*ptr::from_ref(self) };
        Ring::new(&this.control, &this.entries)
    }
}
