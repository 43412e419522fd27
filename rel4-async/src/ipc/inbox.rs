//! The channels of one server that have requests to receive, and whose turn it is.

use super::channel::Channel;
use super::permits::Permits;
use super::server::Caller;
use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::task::Waker;

/// How many requests in a row one client gets while others wait.
const QUANTUM: usize = 8;

#[derive(Default)]
pub struct Inbox {
    /// The channel whose turn it is. It may have run dry, and keeps its turn until another comes.
    pub(super) current: RefCell<Option<Rc<Channel>>>,
    /// How many more requests it gets, at most.
    pub(super) quota: Cell<usize>,
    line: RefCell<VecDeque<Rc<Channel>>>,
    /// Tasks that wait for a request. There is seldom more than the first.
    receiver: Cell<Option<Waker>>,
    more_receivers: RefCell<Vec<Waker>>,
}

impl Inbox {
    /// Gives the turn to the next channel that has requests. False if none has.
    #[inline(never)]
    pub(super) fn rotate(&self) -> bool {
        let mut line = self.line.borrow_mut();
        let previous = self.current.take();
        if let Some(channel) = &previous {
            if channel.incoming.backlog() != 0 {
                line.push_back(channel.clone());
            } else {
                channel.served().in_inbox.set(false);
            }
        }
        let next = line.pop_front();
        let found = next.is_some();
        // A closed channel must come up for rotation, so that it is let go of.
        let is_alone = line.is_empty() && !next.as_ref().is_some_and(|next| next.closed.get());
        self.quota.set(if is_alone { usize::MAX } else { QUANTUM });
        *self.current.borrow_mut() = next;
        found
    }

    /// Whether only [`rotate`](Self::rotate) can tell if there is another request.
    #[inline(always)]
    pub(super) fn is_contended(&self) -> bool {
        self.quota.get() <= QUANTUM
    }

    #[inline(always)]
    pub(super) fn wake_later(&self, task: &Waker) {
        match self.receiver.replace(Some(task.clone())) {
            Some(other) if !other.will_wake(task) => self.remember(other),
            _ => {}
        }
    }

    #[cold]
    fn remember(&self, task: Waker) {
        super::channels::remember(&mut self.more_receivers.borrow_mut(), &task);
    }

    #[inline(never)]
    fn join(&self, channel: &Rc<Channel>) {
        self.line.borrow_mut().push_back(channel.clone());
        self.quota.update(|quota| quota.min(QUANTUM));
    }

    #[inline]
    fn wake_receivers(&self) {
        if let Some(receiver) = self.receiver.take() {
            receiver.wake();
            while let Some(receiver) = { self.more_receivers.borrow_mut().pop() } {
                receiver.wake();
            }
        }
    }
}

/// What the server's end of a channel keeps.
pub struct Served {
    pub(super) inbox: Weak<Inbox>,
    pub(super) caller: Caller,
    /// Whether it is the current channel or in the line.
    in_inbox: Cell<bool>,
    /// Has no permits, so waiting for one is waiting for the channel to close.
    pub(super) until_closed: Permits,
}

impl Served {
    pub(super) fn new(inbox: Weak<Inbox>, caller: Caller) -> Self {
        Self {
            inbox,
            caller,
            in_inbox: Cell::new(false),
            until_closed: Permits::new(0),
        }
    }

    /// Tells the server that the channel has new requests.
    #[inline]
    pub(super) fn announce(&self, channel: &Rc<Channel>) {
        if let Some(inbox) = self.inbox.upgrade() {
            if !self.in_inbox.replace(true) {
                inbox.join(channel);
            }
            inbox.wake_receivers();
        }
    }

    pub(super) fn close(&self) {
        self.until_closed.close();
        // A dry channel must not keep its turn, and with it its memory.
        if let Some(inbox) = self.inbox.upgrade() {
            inbox.quota.set(0);
            let is_receiving = inbox.current.try_borrow_mut().is_err();
            if !is_receiving {
                inbox.rotate();
            }
        }
    }
}
