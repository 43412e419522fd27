//! The serving end.

use super::channel::{Channel, Role};
use super::channels::remember;
use super::permits::Permits;
use super::wire::{Arrived, Envelope, ONE_WAY, UNANSWERED};
use super::{Buffer, Message, Options};
use crate::broker::link;
use crate::broker::protocol::{self, Id};
use crate::{Error, Result, runtime};
use alloc::collections::VecDeque;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::{Poll, Waker};
use serde::{Deserialize, Serialize};

/// How many requests in a row one client gets while others wait.
const QUANTUM: usize = 8;

/// Who sent a request. The broker says so, and no client can forge it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub struct Caller {
    /// The process's [number](crate::process::Child::id); 0 for the root. None is used twice.
    pub process: u64,
    /// The [badge](crate::process::Builder::badge) that its parent gave it.
    pub badge: u64,
    /// The channel's number. None is used twice. All three are 0 for a call with no channel.
    pub connection: u64,
}

/// The channels of one server that have requests to receive.
#[derive(Default)]
pub struct Inbox {
    ready: RefCell<VecDeque<Rc<Channel>>>,
    /// Requests in a row from the first of them.
    streak: Cell<usize>,
    receivers: RefCell<Vec<Waker>>,
}

/// What the server's end of a channel keeps.
pub struct Served {
    inbox: Weak<Inbox>,
    caller: Caller,
    in_inbox: Cell<bool>,
    /// Has no permits, so waiting for one is waiting for the channel to close.
    until_closed: Permits,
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

    /// Puts the channel in line for `recv`.
    #[inline]
    pub(super) fn announce(&self, channel: &Rc<Channel>) {
        if let Some(inbox) = self.inbox.upgrade()
            && !self.in_inbox.replace(true)
        {
            inbox.ready.borrow_mut().push_back(channel.clone());
            let mut receivers = inbox.receivers.borrow_mut();
            while let Some(receiver) = receivers.pop() {
                receiver.wake();
            }
        }
    }

    pub(super) fn close(&self) {
        self.until_closed.close();
    }
}

#[inline]
fn served(channel: &Channel) -> &Served {
    match &channel.role {
        Role::Server(served) => served,
        Role::Client(_) => unreachable!("a server holds the server's ends"),
    }
}

/// Receives the requests of every client that connects to its name, taking the clients in turn.
///
/// Dropping it frees the name and closes its channels.
pub struct Server {
    id: Id,
    inbox: Rc<Inbox>,
}

impl Server {
    /// Listens under `name`. A child process needs its parent's [leave](crate::process::Builder::serves).
    pub fn listen(name: &str) -> Result<Self> {
        Self::listen_with(name, Options::new())
    }

    /// Listens with channels of this size.
    pub fn listen_with(name: &str, options: Options) -> Result<Self> {
        options.check()?;
        let id = link::call(&protocol::Request::Listen {
            thread: super::thread_for(name)?,
            name,
            options,
        })?;
        let inbox = Rc::default();
        runtime::current()
            .channels
            .listeners
            .borrow_mut()
            .insert(id, Rc::downgrade(&inbox));
        Ok(Self { id, inbox })
    }

    /// Waits for a request, and overwrites `message` with it.
    ///
    /// # Dropping the future
    /// No request is lost.
    #[inline]
    pub fn recv(&self, message: &mut Message) -> impl Future<Output = Request> {
        poll_fn(|task| {
            self.try_recv(message).map(Poll::Ready).unwrap_or_else(|| {
                runtime::note_wait(&"a request");
                remember(&mut self.inbox.receivers.borrow_mut(), task.waker());
                Poll::Pending
            })
        })
    }

    /// A request that this thread has already seen arrive, if there is one. New ones are seen when
    /// the task awaits or yields.
    #[inline]
    pub fn try_recv(&self, message: &mut Message) -> Option<Request> {
        let mut ready = self.inbox.ready.borrow_mut();
        loop {
            let channel = ready.front()?;
            let entry = channel.incoming.borrow_mut().pop();
            let Some(entry) = entry else {
                self.next_client(&mut ready, false);
                continue;
            };
            let envelope = Envelope::of(entry);
            let unanswered = channel
                .incoming
                .borrow()
                .popped()
                .wrapping_sub(channel.outgoing.borrow().pushed());
            // Once closed, dropped requests are no longer answered, and the count means nothing.
            let within_room = unanswered <= channel.layout.capacity || channel.closed.get();
            let Some(arrived) = channel
                .read(entry, envelope, message)
                .ok()
                .filter(|_| within_room)
            else {
                channel.close();
                self.next_client(&mut ready, false);
                continue;
            };
            let request = Request {
                channel: channel.clone(),
                token: envelope.token,
                expects_reply: !envelope.has(ONE_WAY),
                answered: false,
            };
            if channel.incoming.borrow().peek().is_none() {
                self.next_client(&mut ready, false);
            } else if self.inbox.streak.replace(self.inbox.streak.get() + 1) >= QUANTUM - 1 {
                self.next_client(&mut ready, true);
            }
            // With no slot for its capability the request is dropped, and its caller told.
            if arrived == Arrived::Whole {
                return Some(request);
            }
        }
    }

    #[inline]
    fn next_client(&self, ready: &mut VecDeque<Rc<Channel>>, has_more: bool) {
        self.inbox.streak.set(0);
        match ready.pop_front() {
            Some(channel) if has_more => ready.push_back(channel),
            Some(channel) => served(&channel).in_inbox.set(false),
            None => {}
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = link::call::<()>(&protocol::Request::Unlisten { listener: self.id });
        let channels = &runtime::current().channels;
        channels.listeners.borrow_mut().remove(&self.id);
        channels.for_each(|channel| {
            if matches!(&channel.role, Role::Server(served) if served.inbox.as_ptr() == Rc::as_ptr(&self.inbox)) {
                channel.close();
            }
        });
    }
}

/// A received request, to be answered now or later, in any order. If it is dropped, the caller gets
/// [`Error::Unanswered`].
///
/// Until then it takes up room in its channel, even if it is one-way. So a server never holds more
/// than the channel's [capacity](Options::capacity) from one client.
pub struct Request {
    channel: Rc<Channel>,
    token: usize,
    expects_reply: bool,
    answered: bool,
}

impl Request {
    /// Who sent it.
    #[inline]
    pub fn caller(&self) -> Caller {
        served(&self.channel).caller
    }

    #[inline]
    pub(crate) fn pool(&self) -> &super::pool::Pool {
        &self.channel.pool
    }

    /// The channel that it came on.
    pub fn connection(&self) -> Connection {
        Connection(self.channel.clone())
    }

    /// Whether it came from [`call`](super::Client::call), and not from [`send`](super::Client::send).
    pub fn expects_reply(&self) -> bool {
        self.expects_reply
    }

    /// Replies. This never waits, since each request brings the room for its reply. A reply to a
    /// one-way message goes nowhere.
    #[inline]
    pub fn reply(mut self, message: &mut Message) -> Result<()> {
        if self.channel.closed.get() {
            return Err(Error::Disconnected);
        }
        if self.expects_reply {
            self.channel.write(self.token, 0, message)?;
            self.answered = true;
        }
        Ok(())
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if !self.answered && !self.channel.closed.get() {
            self.channel.write_header(self.token, UNANSWERED);
        }
    }
}

/// A server's handle on one client's channel. The channel's memory stays while this does.
#[derive(Clone)]
pub struct Connection(Rc<Channel>);

impl Connection {
    /// Who the client is.
    pub fn caller(&self) -> Caller {
        served(&self.0).caller
    }

    /// A buffer of `length` bytes to reply with. If there is no room, this waits its turn.
    pub async fn buffer(&self, length: usize) -> Result<Buffer> {
        Buffer::new(&self.0, length).await
    }

    /// Like [`buffer`](Self::buffer), but where that would wait, this runs out of
    /// [`Buffers`](crate::Resource::Buffers).
    pub fn try_buffer(&self, length: usize) -> Result<Buffer> {
        Buffer::try_new(&self.0, length)
    }

    /// Whether the channel has closed. Requests that were sent before may still be received.
    pub fn is_closed(&self) -> bool {
        self.0.closed.get()
    }

    /// Waits until the channel closes, for instance to free what the client had.
    pub async fn closed(&self) {
        _ = served(&self.0).until_closed.take(&"a client to go").await;
    }

    /// Closes the channel: the client's pending calls end with [`Error::Disconnected`].
    pub fn close(&self) {
        self.0.close();
    }
}
