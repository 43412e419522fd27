//! The channels of one server that have requests to receive, and whose turn it is.
#![allow(unsafe_code)]

use super::end::{Channel, Role};
use super::wire::{Entry, Envelope};
use super::{Caller, Channels, Message, Request};
use crate::base::OnDrop;
use crate::sync::{Permits, Waiting, WakerCell};
use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

/// How many requests in a row one client gets while others wait.
const QUANTUM: usize = 8;
const REQUEST: &&str = &"a request";

pub struct Inbox {
    /// The channel whose turn it is. It may be empty, and keeps its turn until another has requests.
    current: RefCell<Option<Rc<Channel>>>,
    /// How many more requests it gets, at most.
    quota: Cell<usize>,
    ready: RefCell<VecDeque<Rc<Channel>>>,
    /// The first task that waits for a request, whose wait needs no list.
    first_receiver: WakerCell,
    more_receivers: Permits,
    /// Whether any may wait there, which is cheaper to ask than the list.
    has_more_receivers: Cell<bool>,
    /// The clients whose channels are gone, if the server wants to know.
    departed: RefCell<Option<VecDeque<Caller>>>,
    /// Closed when nobody can reach a server without a name any more.
    pub until_unused: Permits,
}

impl Inbox {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            current: RefCell::new(None),
            quota: Cell::new(0),
            ready: RefCell::default(),
            first_receiver: WakerCell::new(),
            more_receivers: Permits::new(0),
            has_more_receivers: Cell::new(false),
            departed: RefCell::new(None),
            until_unused: Permits::new(0),
        })
    }

    /// Waits for a request, and overwrites `message` with it.
    #[inline(always)]
    pub fn recv<'a>(&'a self, message: &'a mut Message) -> impl Future<Output = Request> {
        Recv {
            inbox: self,
            message,
            waiting: None,
        }
    }

    /// From now on, keeps each client whose channel has closed and whose last request is gone, and
    /// wakes the receiver for it.
    pub fn keep_departed(&self) {
        self.departed.replace(Some(VecDeque::new()));
    }

    pub fn next_departed(&self) -> Option<Caller> {
        self.departed.borrow_mut().as_mut()?.pop_front()
    }

    /// Closes the channels that lead here.
    pub fn close(self: &Rc<Self>) {
        for channel in Channels::current().all() {
            if matches!(&channel.role, Role::Server(served) if served.inbox.as_ptr() == Rc::as_ptr(self))
            {
                channel.close();
            }
        }
    }

    /// Gives the turn to the next channel that has requests. False if none has.
    #[inline(never)]
    fn rotate(&self) -> bool {
        let mut ready = self.ready.borrow_mut();
        let previous = self.current.take();
        if let Some(channel) = &previous {
            if channel.incoming.backlog() != 0 && !channel.served().is_paused.get() {
                ready.push_back(channel.clone());
            } else {
                channel.served().in_inbox.set(false);
            }
        }
        let next = ready.pop_front();
        let found = next.is_some();
        // A closed channel must come up for rotation, so that it is let go of.
        let is_alone = ready.is_empty() && !next.as_ref().is_some_and(|next| next.is_closed());
        self.quota.set(if is_alone { usize::MAX } else { QUANTUM });
        *self.current.borrow_mut() = next;
        found
    }

    /// Whether only [`rotate`](Self::rotate) can tell if there is another request.
    #[inline(always)]
    fn is_contended(&self) -> bool {
        self.quota.get() <= QUANTUM
    }

    #[inline(never)]
    fn join(&self, channel: &Rc<Channel>) {
        self.ready.borrow_mut().push_back(channel.clone());
        self.quota.update(|quota| quota.min(QUANTUM));
    }

    #[inline(always)]
    fn wake_receivers(&self) {
        self.first_receiver.wake();
        if self.has_more_receivers.take() {
            self.more_receivers.give_to_all();
        }
    }

    #[inline(always)]
    pub fn try_recv(&self, message: &mut Message) -> Option<Request> {
        loop {
            if self.quota.get() != 0
                // SAFETY: only `rotate` writes to the cell. Nothing calls it while this is in use, which
                // `receive_slowly` sees to by a borrow of its own.
                && let Some(channel) = unsafe { &*self.current.as_ptr() }
                && let Some(entry) = channel.incoming.pop()
            {
                self.quota.update(|quota| quota - 1);
                let envelope = match Envelope::of(entry) {
                    Ok(envelope) if envelope.header.is_plain() & !message.has_attachments() => {
                        envelope
                    }
                    envelope => {
                        match receive_slowly(self, channel, entry, envelope.ok(), message) {
                            Some(envelope) => envelope,
                            None => continue,
                        }
                    }
                };
                message.copy_from(entry, envelope);
                return Some(Request::new(channel, envelope));
            }
            if !(self.is_contended() && self.rotate()) {
                return None;
            }
        }
    }
}

/// Puts a request's attachments in `message`. `None` if the request cannot be received.
#[inline(never)]
fn receive_slowly(
    inbox: &Inbox,
    channel: &Rc<Channel>,
    entry: &Entry,
    envelope: Option<Envelope>,
    message: &mut Message,
) -> Option<Envelope> {
    // Keeps a channel that closes here from giving the turn away.
    let _current = inbox.current.borrow();
    match envelope.map(|envelope| (envelope, channel.attachments(entry, envelope))) {
        Some((envelope, Ok(Some(attachments)))) => {
            message.attach(attachments);
            return Some(envelope);
        }
        // With no slot for its capability the request is dropped, and its caller told.
        Some((envelope, Ok(None))) => drop(Request::new(channel, envelope)),
        _ => channel.close_as_corrupt(),
    }
    None
}

/// Written out so that it is inlined into its task.
struct Recv<'a> {
    inbox: &'a Inbox,
    message: &'a mut Message,
    /// Its place in the list, if another task waits already.
    waiting: Option<Waiting<&'a Permits>>,
}

impl Recv<'_> {
    #[cold]
    fn wait_in_list(&mut self, task: &Waker) {
        self.inbox.has_more_receivers.set(true);
        loop {
            if let Some(waiting) = &mut self.waiting
                && waiting.poll(task, REQUEST).is_pending()
            {
                return;
            }
            self.waiting = Some(Waiting::new(&self.inbox.more_receivers));
        }
    }
}

impl Future for Recv<'_> {
    type Output = Request;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Request> {
        let this = self.get_mut();
        let inbox = this.inbox;
        if let Some(request) = inbox.try_recv(this.message) {
            return Poll::Ready(request);
        }
        if !inbox
            .first_receiver
            .register_unless_taken(task.waker(), REQUEST)
        {
            this.wait_in_list(task.waker());
        }
        Poll::Pending
    }
}

/// What the server's end of a channel keeps.
pub struct Served {
    inbox: Weak<Inbox>,
    pub(super) caller: Caller,
    /// Whether it is the current channel or on the ready list.
    in_inbox: Cell<bool>,
    /// Its requests stay in the ring.
    is_paused: Cell<bool>,
    /// Has no permits, so waiting for one is waiting for the channel to close.
    pub(super) until_closed: Permits,
}

impl Served {
    pub fn new(inbox: Weak<Inbox>, caller: Caller) -> Self {
        Self {
            inbox,
            caller,
            in_inbox: Cell::new(false),
            is_paused: Cell::new(false),
            until_closed: Permits::new(0),
        }
    }

    /// Tells the server that the channel has new requests.
    #[inline(always)]
    pub(super) fn announce(&self, channel: &Rc<Channel>) {
        if self.in_inbox.get() && !self.is_paused.get() && self.inbox.strong_count() != 0 {
            // SAFETY: the inbox is alive, and is not used after the wake, which might drop it.
            let inbox = unsafe { &*self.inbox.as_ptr() };
            if !inbox.has_more_receivers.get() {
                if let Some(receiver) = inbox.first_receiver.take() {
                    receiver.wake();
                }
                return;
            }
        }
        self.announce_slowly(channel);
    }

    #[inline(never)]
    fn announce_slowly(&self, channel: &Rc<Channel>) {
        if !self.is_paused.get()
            && let Some(inbox) = self.inbox.upgrade()
        {
            if !self.in_inbox.replace(true) {
                inbox.join(channel);
            }
            inbox.wake_receivers();
        }
    }

    pub(super) fn close(&self) {
        self.until_closed.close();
        // Drop a closed, empty channel from the ready list, so that its memory is freed.
        if let Some(inbox) = self.inbox.upgrade() {
            inbox.quota.set(0);
            let is_receiving = inbox.current.try_borrow_mut().is_err();
            if !is_receiving {
                inbox.rotate();
            }
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        if let Some(inbox) = self.inbox.upgrade()
            && let Some(departed) = &mut *inbox.departed.borrow_mut()
        {
            departed.push_back(self.caller);
            inbox.wake_receivers();
        }
    }
}

impl Channel {
    /// Leaves the channel's further requests in its ring, until the result is dropped. The last request
    /// that the server has received must be this channel's.
    pub fn pause(self: &Rc<Self>) -> impl Drop {
        let served = self.served();
        served.is_paused.set(true);
        // The next receive gives the turn away.
        served.inbox.upgrade().inspect(|inbox| inbox.quota.set(0));
        OnDrop(move || {
            served.is_paused.set(false);
            if self.incoming.backlog() != 0 {
                served.announce(self);
            }
        })
    }

    /// Tells the client, until the result is dropped, that its requests wait for earlier ones to end.
    pub fn show_pause(&self) -> impl Drop {
        self.cancellations.words.set_paused(true);
        OnDrop(|| self.cancellations.words.set_paused(false))
    }
}
