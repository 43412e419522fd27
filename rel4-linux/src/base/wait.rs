//! Telling threads and epoll sets that something may have become ready.

use crate::abi::{EAGAIN, Result};
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::{Poll, Waker};
use slab::Slab;

/// Any of the `POLL` bits.
pub const ALL_EVENTS: u32 = u32::MAX;

pub trait Watcher {
    /// It must not subscribe to a queue or leave one.
    fn notify(self: Rc<Self>);
}

/// A watcher, and the events that it wants.
type Entry = (Weak<dyn Watcher>, u32);

/// Those who watch one thing. A clone is the same queue.
#[derive(Clone, Default)]
pub struct WaitQueue(Rc<RefCell<Slab<Entry>>>);

impl WaitQueue {
    /// Notifies `watcher` of each of these events, until the result is dropped.
    pub fn subscribe(&self, watcher: Weak<dyn Watcher>, events: u32) -> Subscription {
        Subscription {
            queue: self.clone(),
            key: self.0.borrow_mut().insert((watcher, events)),
        }
    }

    #[inline]
    pub fn notify(&self, events: u32) {
        let watchers = self.0.borrow();
        if watchers.is_empty() {
            return;
        }
        for (_, (watcher, wanted)) in watchers.iter() {
            if wanted & events != 0
                && let Some(watcher) = watcher.upgrade()
            {
                watcher.notify();
            }
        }
    }
}

/// A task of the server's own, as a watcher.
#[derive(Default)]
struct Sleeper(Cell<Option<Waker>>);

impl Watcher for Sleeper {
    fn notify(self: Rc<Self>) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl WaitQueue {
    /// For the server's own tasks: runs `attempt` after each notification, until it gives anything but `EAGAIN`.
    pub async fn until<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let sleeper = Rc::new(Sleeper::default());
        let _subscription =
            self.subscribe(Rc::downgrade(&sleeper) as Weak<dyn Watcher>, ALL_EVENTS);
        poll_fn(|task| match attempt() {
            Err(EAGAIN) => {
                sleeper.0.set(Some(task.waker().clone()));
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        })
        .await
    }
}

pub struct Subscription {
    queue: WaitQueue,
    key: usize,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut watchers = self.queue.0.borrow_mut();
        watchers.remove(self.key);
        if watchers.is_empty() {
            // Or each notification would visit the places of all earlier watchers.
            watchers.clear();
        }
    }
}
