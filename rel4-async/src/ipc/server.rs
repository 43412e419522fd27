//! The serving end.

use super::channel::{Channel, Role};
use super::inbox::{Inbox, Served};
use super::wire::{Entry, Envelope, UNANSWERED};
use super::{Buffer, Message, Options, names};
use crate::broker::link;
use crate::broker::protocol::{self, Id};
use crate::{Error, Result, runtime};
use alloc::rc::Rc;
use core::pin::Pin;
use core::task::{Context, Poll};
use serde::{Deserialize, Serialize};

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

impl Channel {
    #[inline(always)]
    pub(super) fn served(&self) -> &Served {
        match &self.role {
            Role::Server(served) => served,
            Role::Client(_) => unreachable!("a server holds the server's ends"),
        }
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
    /// Listens under `name`. A child process needs its parent's [permission](crate::process::Builder::serves).
    pub fn listen(name: &str) -> Result<Self> {
        Self::listen_with(name, Options::new())
    }

    /// Listens with channels of this size.
    // Inlined, its warning would cost the calling task saved registers at each poll.
    #[inline(never)]
    pub fn listen_with(name: &str, options: Options) -> Result<Self> {
        let request = |thread| protocol::Request::Listen {
            thread,
            name,
            options,
        };
        let id = options.check().and_then(|()| names::ask(name, request));
        // A server is often a spawned task, whose result nobody reads.
        let id = id.inspect_err(|error| names::warn("serve", name, "serves", error))?;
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
    #[inline(always)]
    pub fn recv<'a>(&'a self, message: &'a mut Message) -> impl Future<Output = Request> {
        Recv(self, message)
    }

    /// A request that this thread has already seen arrive, if there is one. New ones are seen when
    /// the task awaits or yields.
    #[inline(always)]
    pub fn try_recv(&self, message: &mut Message) -> Option<Request> {
        let inbox = &*self.inbox;
        loop {
            if inbox.quota.get() != 0
                && let Some(channel) = &*inbox.current.borrow()
                && let Some(entry) = channel.incoming.pop()
            {
                inbox.quota.update(|quota| quota - 1);
                let envelope = match Envelope::of(entry) {
                    Ok(envelope) if envelope.header.is_plain() & !message.has_attachments() => {
                        envelope
                    }
                    envelope => match receive_slowly(channel, entry, envelope.ok(), message) {
                        Some(envelope) => envelope,
                        None => continue,
                    },
                };
                envelope.copy(entry, message);
                return Some(Request::new(channel, envelope));
            }
            if !(inbox.is_contended() && inbox.rotate()) {
                return None;
            }
        }
    }
}

/// Puts a request's attachments in `message`. `None` if the request cannot be received.
#[inline(never)]
fn receive_slowly(
    channel: &Rc<Channel>,
    entry: &Entry,
    envelope: Option<Envelope>,
    message: &mut Message,
) -> Option<Envelope> {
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
struct Recv<'a>(&'a Server, &'a mut Message);

impl Future for Recv<'_> {
    type Output = Request;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Request> {
        let Self(server, message) = self.get_mut();
        let Some(request) = server.try_recv(message) else {
            runtime::note_wait(&"a request");
            server.inbox.wake_later(task.waker());
            return Poll::Pending;
        };
        Poll::Ready(request)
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
    #[inline(always)]
    fn new(channel: &Rc<Channel>, envelope: Envelope) -> Self {
        Self {
            channel: channel.clone(),
            token: envelope.token,
            expects_reply: !envelope.header.is_one_way(),
            answered: false,
        }
    }

    /// Who sent it.
    #[inline]
    pub fn caller(&self) -> Caller {
        self.channel.served().caller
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
    #[inline(always)]
    pub fn reply(mut self, message: &mut Message) -> Result<()> {
        if self.channel.closed.get() {
            return Err(Error::Disconnected);
        }
        if self.expects_reply {
            if message.has_attachments() {
                self.channel.write(self.token, 0, message)?;
            } else {
                self.channel.write_plain(self.token, 0, message);
            }
            self.answered = true;
        }
        Ok(())
    }
}

impl Drop for Request {
    #[inline(always)]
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
        self.0.served().caller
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
        _ = self.0.served().until_closed.take(&"a client to go").await;
    }

    /// Closes the channel: the client's pending calls end with [`Error::Disconnected`].
    pub fn close(&self) {
        self.0.close();
    }
}
