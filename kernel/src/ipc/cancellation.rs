//! The walk along an endpoint's queue by which CancelBadgedSends finds its senders.
//!
//! The walk can be preempted, so its position is kept here, and moves when a sender leaves the queue.

use crate::abi::IS_MCS;
use crate::object::queue::WaitQueue;
use crate::object::reference::{Link, Ref};
use crate::object::thread::{State, Thread};
use crate::object::waiter::Waiter;
use core::cell::Cell;

/// The walk in progress. There is one at most.
pub struct Cancellation {
    /// Who asked for it. Only ever compared.
    caller: Link<Thread>,
    badge: Cell<usize>,
    /// The sender to look at next.
    next: Link<Waiter>,
    /// Where the walk ends. Restarted senders may queue up again behind it, without end.
    last: Link<Waiter>,
}

impl Cancellation {
    pub const fn new() -> Self {
        Self {
            caller: Cell::new(None),
            badge: Cell::new(0),
            next: Cell::new(None),
            last: Cell::new(None),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.next.get().is_none()
    }

    /// Whether the walk in progress is the one that this request started.
    pub fn belongs_to(&self, caller: Ref<Thread>, endpoint: Ref<WaitQueue>, badge: usize) -> bool {
        self.caller.get() == Some(caller) && self.seeks(endpoint, badge)
    }

    /// Whether the walk in progress looks for this badge on this endpoint.
    pub fn seeks(&self, endpoint: Ref<WaitQueue>, badge: usize) -> bool {
        self.badge.get() == badge && self.walks(endpoint)
    }

    fn walks(&self, endpoint: Ref<WaitQueue>) -> bool {
        self.position()
            .is_some_and(|(_, walked, _)| walked == endpoint)
    }

    /// Starts a walk. The one before must be finished.
    pub fn start(&self, caller: Ref<Thread>, endpoint: Ref<WaitQueue>, badge: usize) {
        self.caller.set(Some(caller));
        self.badge.set(badge);
        self.last.set(endpoint.waiters.last());
        self.next
            .set(endpoint.waiters.first().filter(|first| first.is_sending()));
    }

    /// Moves past the next sender. Returns it, and whether it has the badge.
    pub fn advance(&self) -> Option<(Ref<Waiter>, bool)> {
        let (sender, endpoint, badge) = self.position()?;
        self.pass(endpoint, sender);
        Some((sender, badge == self.badge.get()))
    }

    /// Adds a waiter to a queue. During a walk it goes last whatever its priority, or the senders that
    /// the walk restarts could keep it from ending.
    #[inline(always)]
    pub(super) fn add_waiter(&self, queue: Ref<WaitQueue>, waiter: Ref<Waiter>) {
        match IS_MCS && self.walks(queue) {
            true => queue.waiters.add_last(waiter),
            false => queue.waiters.add(waiter),
        }
    }

    /// Takes a sender out of its endpoint's queue, and out of the walk's way.
    #[inline]
    pub(super) fn remove_sender(&self, endpoint: Ref<WaitQueue>, sender: Ref<Waiter>) {
        if self.next.get() == Some(sender) {
            self.pass(endpoint, sender);
        } else if self.last.get() == Some(sender) {
            self.last.set(endpoint.waiters.before(sender));
        }
        endpoint.waiters.remove(sender);
    }

    /// The next sender, its endpoint and its badge.
    fn position(&self) -> Option<(Ref<Waiter>, Ref<WaitQueue>, usize)> {
        let sender = self.next.get()?;
        match sender.state() {
            State::Sending {
                endpoint, badge, ..
            } => Some((sender, endpoint, badge)),
            _ => None,
        }
    }

    fn pass(&self, endpoint: Ref<WaitQueue>, sender: Ref<Waiter>) {
        let is_last = self.last.get() == Some(sender);
        self.next
            .set(endpoint.waiters.after(sender).filter(|_| !is_last));
    }
}
