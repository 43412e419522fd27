//! Queues, and the two objects that threads and operations wait on.

use super::lock::ObjectGuard;
use super::reference::{Link, Ref};
use super::sched_context::SchedContext;
use super::thread::Thread;
use super::wait_list::WaitList;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// Selects the links by which a thread is ready.
pub const AS_THREAD: usize = 0;
/// Selects the links by which the worker of a thread's syscall buffer is ready.
pub const AS_WORKER: usize = 1;
/// Selects the links by which a thread or an operation waits.
pub const AS_WAITER: usize = 2;
/// Selects the links by which an operation is among those of its owner.
pub const AS_OWNED: usize = 3;

/// A place in a queue.
pub struct Links<T> {
    previous: Link<T>,
    next: Link<T>,
}

impl<T> Default for Links<T> {
    fn default() -> Self {
        Self {
            previous: Cell::new(None),
            next: Cell::new(None),
        }
    }
}

/// What can be in one queue of this role at a time.
pub trait Member<const ROLE: usize>: Sized {
    fn links(&self) -> &Links<Self>;
}

/// A doubly linked queue. Zeroed memory is an empty one.
pub struct Queue<T, const ROLE: usize> {
    first: Link<T>,
    last: Link<T>,
}

impl<T: Member<ROLE>, const ROLE: usize> Default for Queue<T, ROLE> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Member<ROLE>, const ROLE: usize> Queue<T, ROLE> {
    pub const fn new() -> Self {
        Self {
            first: Cell::new(None),
            last: Cell::new(None),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<Ref<T>> {
        self.first.get()
    }

    pub fn last(&self) -> Option<Ref<T>> {
        self.last.get()
    }

    /// The members in order.
    pub fn iter(&self) -> impl Iterator<Item = Ref<T>> {
        core::iter::successors(self.first(), |&member| self.after(member))
    }

    /// The member ahead of this one.
    pub fn before(&self, member: Ref<T>) -> Option<Ref<T>> {
        member.links().previous.get()
    }

    /// The member behind this one.
    #[inline]
    pub fn after(&self, member: Ref<T>) -> Option<Ref<T>> {
        member.links().next.get()
    }

    #[inline]
    pub fn push_front(&self, member: Ref<T>) {
        let next = self.first();
        self.join(None, Some(member));
        self.join(Some(member), next);
    }

    #[inline]
    pub fn push_back(&self, member: Ref<T>) {
        self.join(self.last.get(), Some(member));
        self.join(Some(member), None);
    }

    /// Puts `member` behind `ahead`, or else first.
    pub fn insert_after(&self, ahead: Option<Ref<T>>, member: Ref<T>) {
        let next = ahead.map_or(self.first(), |ahead| self.after(ahead));
        self.join(ahead, Some(member));
        self.join(Some(member), next);
    }

    #[inline]
    pub fn remove(&self, member: Ref<T>) {
        let links = member.links();
        self.join(links.previous.get(), links.next.get());
    }

    /// Like [`remove`](Self::remove), for the member that is known to be first.
    #[inline(always)]
    pub fn remove_first(&self, member: Ref<T>) {
        self.join(None, self.after(member));
    }

    /// Makes two members neighbours. `None` stands for an end of the queue.
    #[inline(always)]
    fn join(&self, earlier: Option<Ref<T>>, later: Option<Ref<T>>) {
        match earlier {
            Some(earlier) => earlier.links().next.set(later),
            None => self.first.set(later),
        }
        match later {
            Some(later) => later.links().previous.set(earlier),
            None => self.last.set(earlier),
        }
    }
}

/// An endpoint is no more than this: its waiters all send or all receive.
#[derive(Default)]
#[repr(align(16))]
pub struct WaitQueue {
    pub waiters: WaitList,
    /// Belongs to the deferred deletions, once the object is deleted.
    pub next_deleted: Link<WaitQueue>,
    /// An endpoint's lock, or whether a notification is signalled. Neither object has room to spare.
    flag: AtomicU32,
}

impl WaitQueue {
    /// Keeps the other cores that share the kernel lock from the queue.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<ObjectGuard<'_>> {
        ObjectGuard::try_lock(&self.flag)
    }

    #[inline(always)]
    pub fn has_sender(&self) -> bool {
        self.waiters.first().is_some_and(Ref::is_sending)
    }
}

/// A word of signal bits. Zeroed memory is an idle one.
#[derive(Default)]
#[repr(C)]
pub struct Notification {
    pub queue: WaitQueue,
    bits: Cell<usize>,
    pub bound: Link<Thread>,
    /// Under MCS, the time that it lends to a passive thread.
    pub context: Link<SchedContext>,
}

impl Notification {
    /// Keeps a signal that nobody waits for. One without a badge sets no bit, and still counts.
    #[inline]
    pub fn post(&self, badge: usize) {
        self.bits.update(|bits| bits | badge);
        self.queue.flag.store(1, Relaxed);
    }

    #[inline]
    pub fn is_signalled(&self) -> bool {
        self.queue.flag.load(Relaxed) != 0
    }

    /// The badges of the signals kept, if there were any.
    #[inline]
    pub fn take(&self) -> Option<usize> {
        self.is_signalled().then(|| {
            self.queue.flag.store(0, Relaxed);
            self.bits.take()
        })
    }
}
