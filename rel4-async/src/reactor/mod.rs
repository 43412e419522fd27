//! A thread's event loop: it runs the executor, drives the [`Source`]s between turns, and sleeps when
//! nothing is left.
#![allow(unsafe_code)]

mod event_loop;
mod listener;
mod lone_peer;
mod polling;
mod source;
pub mod vectors;
mod waker;

pub use event_loop::{is_main_task, run};
pub use listener::Listener;
pub use lone_peer::{LonePeer, Peers};
pub use source::Source;
pub use waker::ThreadWaker;

use crate::base::task::{NO_RUNTIME, Rel4};
use crate::base::{Local, LocalKey};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::num::NonZeroUsize;
use polling::Polling;
use rel4_executor::Executor;
use rel4_sys::trap;
use uintr_rt::{Backend, Receiver};
use vectors::Vectors;

/// A peer on this core cannot run before this thread sleeps, so its signal waits to go along with
/// the sleep call, but only this many turns.
const HAND_OVER_TURNS: usize = 16;

// SAFETY: the key is used only here, and a reactor has cells.
const REACTOR: Local<Reactor> = unsafe { Local::new(LocalKey::Reactor) };

/// The part of the loop that tasks and sources use.
pub struct Reactor {
    pub executor: Executor<Rel4>,
    pub receiver: Receiver,
    /// The slot of the thread's bound notification.
    pub notification: usize,
    pub vectors: Vectors,
    pub sleeps: Cell<u64>,
    /// For the receiver, once that is in the place where it stays.
    backend: Backend,
    waker: Arc<ThreadWaker>,
    polling: Polling,
    turns: Cell<usize>,
    /// The notification of a peer whose signal waits for the next sleep, and the turn that its wait counts from.
    hand_over: Cell<Option<NonZeroUsize>>,
    hand_over_turn: Cell<usize>,
    /// Threads to signal once the running poll has returned.
    deferred_wakes: RefCell<Vec<Arc<ThreadWaker>>>,
    /// Whether the loop has more to do after this turn than usual: deferred wakes, a source that is
    /// not dormant, or its end.
    needs_attention: Cell<bool>,
    main_is_done: Cell<bool>,
    blocking_hook: Cell<Option<fn()>>,
    listener: Cell<Option<&'static dyn Listener>>,
}

#[inline]
pub fn try_current() -> Option<&'static Reactor> {
    REACTOR.get()
}

#[inline]
#[track_caller]
pub fn current() -> &'static Reactor {
    try_current().expect(NO_RUNTIME)
}

impl Reactor {
    /// # Safety
    /// `receiver` is the calling thread's, with the bound `notification`, and has not been attached. If
    /// `backend` exports a doorbell, the kernel has attached the thread to it.
    pub unsafe fn new(
        receiver: Receiver,
        notification: usize,
        backend: Backend,
        waker: ThreadWaker,
    ) -> Self {
        let waker = Arc::new(waker);
        let (to_wake, to_defer) = (waker.clone(), waker.clone());
        Self {
            executor: Executor::with_deferral(move || to_wake.wake(), move || to_defer.defer()),
            receiver,
            notification,
            vectors: Vectors::new(),
            sleeps: Cell::new(0),
            backend,
            waker,
            polling: Polling::new(),
            turns: Cell::new(0),
            hand_over: Cell::new(None),
            hand_over_turn: Cell::new(0),
            deferred_wakes: RefCell::default(),
            needs_attention: Cell::new(true),
            main_is_done: Cell::new(false),
            blocking_hook: Cell::new(None),
            listener: Cell::new(None),
        }
    }

    /// Signals a peer on this core, together with this thread's next sleep if that comes soon.
    #[inline]
    pub fn hand_over_to(&self, notification: usize) {
        self.send_hand_over();
        self.hand_over.set(NonZeroUsize::new(notification));
        self.hand_over_turn.set(self.turns.get());
    }

    /// Signals a peer on another core, from a flush. If the thread is about to sleep without polling,
    /// the signal goes along with that call. It is [due](Self::send_hand_over_if_due) at once.
    #[inline(never)]
    pub fn signal_remote(&self, notification: usize) {
        if self.polling.skips_next() && !self.executor.has_work() && self.hand_over.get().is_none()
        {
            self.hand_over.set(NonZeroUsize::new(notification));
            (self.hand_over_turn).set(self.turns.get().wrapping_sub(HAND_OVER_TURNS));
        } else {
            trap::signal(notification);
        }
    }

    /// For a thread that goes on without a sleep.
    #[inline]
    fn send_hand_over_if_due(&self) {
        if self.turns.get().wrapping_sub(self.hand_over_turn.get()) >= HAND_OVER_TURNS {
            self.send_hand_over();
        }
    }

    #[inline]
    pub fn send_hand_over(&self) {
        if let Some(notification) = self.hand_over.get() {
            self.hand_over.set(None);
            trap::signal(notification.get());
        }
    }

    /// Has the loop look at all its sources after this turn.
    #[inline]
    pub fn request_attention(&self) {
        self.needs_attention.set(true);
    }

    /// Whether the next wake is likely to come from another core.
    #[inline(always)]
    fn expects_remote_wake(&self) -> bool {
        self.executor.was_woken_remotely() && self.waker.was_remote()
    }

    fn defer_wake(&self, thread: &Arc<ThreadWaker>) {
        let mut deferred = self.deferred_wakes.borrow_mut();
        if !deferred.iter().any(|other| Arc::ptr_eq(other, thread)) {
            deferred.push(thread.clone());
        }
        self.request_attention();
        self.executor.end_turn();
    }

    /// Has `hook` called if a task blocks the thread, in place of any earlier hook.
    pub fn set_blocking_hook(&self, hook: Option<fn()>) {
        self.blocking_hook.set(hook);
    }

    /// Does what was left for the loop. A task that blocks its thread must call this first.
    #[inline]
    pub fn before_blocking(&self) {
        self.send_hand_over();
        self.send_deferred_wakes();
        self.listener
            .get()
            .inspect(|listener| listener.before_blocking());
        if let Some(hook) = self.blocking_hook.take() {
            hook();
        }
    }

    #[inline]
    fn send_deferred_wakes(&self) {
        if !self.deferred_wakes.borrow().is_empty() {
            self.send_each_deferred_wake();
        }
    }

    #[cold]
    fn send_each_deferred_wake(&self) {
        // A woken thread may take this core, and a peer on another must not wait for that.
        self.send_hand_over_if_due();
        while let Some(thread) = { self.deferred_wakes.borrow_mut().pop() } {
            thread.signal(false);
        }
    }

    /// The vectors that have come and that no task has taken, for a thread that blocks outside the loop.
    pub fn take_pending(&self) -> usize {
        self.receiver.take() | self.vectors.take_all()
    }
}
