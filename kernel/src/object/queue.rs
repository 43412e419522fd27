//! Queues of threads, and the two objects that threads wait on.

use super::reference::{Link, Ref};
use super::thread::Thread;
use core::cell::Cell;

/// Selects the links by which a thread is ready or waits. It never does both.
pub const AS_THREAD: usize = 0;
/// Selects the links by which the worker of a thread's syscall buffer is ready.
pub const AS_WORKER: usize = 1;

/// A thread's place in a queue.
#[derive(Default)]
pub struct Links {
    previous: Link<Thread>,
    next: Link<Thread>,
}

/// A doubly linked queue. Zeroed memory is an empty one.
#[derive(Default)]
pub struct Queue<const ROLE: usize> {
    first: Link<Thread>,
    last: Link<Thread>,
}

impl<const ROLE: usize> Queue<ROLE> {
    pub const fn new() -> Self {
        Self {
            first: Cell::new(None),
            last: Cell::new(None),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Ref<Thread>> {
        self.first.get()
    }

    pub fn last(&self) -> Option<Ref<Thread>> {
        self.last.get()
    }

    /// The threads in order.
    pub fn iter(&self) -> impl Iterator<Item = Ref<Thread>> {
        core::iter::successors(self.first(), |&thread| self.after(thread))
    }

    /// The thread ahead of this one.
    pub fn before(&self, thread: Ref<Thread>) -> Option<Ref<Thread>> {
        thread.links[ROLE].previous.get()
    }

    /// The thread behind this one.
    #[inline]
    pub fn after(&self, thread: Ref<Thread>) -> Option<Ref<Thread>> {
        thread.links[ROLE].next.get()
    }

    #[inline]
    pub fn push_front(&self, thread: Ref<Thread>) {
        let next = self.first();
        self.join(None, Some(thread));
        self.join(Some(thread), next);
    }

    #[inline]
    pub fn push_back(&self, thread: Ref<Thread>) {
        self.join(self.last.get(), Some(thread));
        self.join(Some(thread), None);
    }

    #[inline]
    pub fn remove(&self, thread: Ref<Thread>) {
        let links = &thread.links[ROLE];
        self.join(links.previous.get(), links.next.get());
    }

    /// Like [`remove`](Self::remove), for the thread that is known to be first.
    #[inline(always)]
    pub fn remove_first(&self, thread: Ref<Thread>) {
        self.join(None, self.after(thread));
    }

    /// Makes two threads neighbours. `None` stands for an end of the queue.
    #[inline(always)]
    fn join(&self, earlier: Option<Ref<Thread>>, later: Option<Ref<Thread>>) {
        match earlier {
            Some(earlier) => earlier.links[ROLE].next.set(later),
            None => self.first.set(later),
        }
        match later {
            Some(later) => later.links[ROLE].previous.set(earlier),
            None => self.last.set(earlier),
        }
    }
}

/// Blocked threads. An endpoint is no more than this: its threads all send or all receive.
#[derive(Default)]
#[repr(align(16))]
pub struct WaitQueue {
    pub threads: Queue<AS_THREAD>,
    /// Belongs to the deferred deletions, once the object is deleted.
    pub next_deleted: Link<WaitQueue>,
}

/// A word of signal bits. Zeroed memory is an idle one.
#[derive(Default)]
#[repr(C)]
pub struct Notification {
    pub waiters: WaitQueue,
    bits: Cell<usize>,
    pub bound: Link<Thread>,
    /// A signal without a badge sets this and no bit.
    signalled: Cell<bool>,
}

impl Notification {
    /// Keeps a signal that nobody waits for.
    #[inline]
    pub fn post(&self, badge: usize) {
        self.bits.update(|bits| bits | badge);
        self.signalled.set(true);
    }

    #[inline]
    pub fn is_signalled(&self) -> bool {
        self.signalled.get()
    }

    /// The badges of the signals kept, if there were any.
    #[inline]
    pub fn take(&self) -> Option<usize> {
        self.signalled.take().then(|| self.bits.take())
    }
}
