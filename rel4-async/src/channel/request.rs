//! What a server holds of a client: a request, or the connection.

use super::end::Channel;
use super::wire::Envelope;
use super::{Buffer, Caller, Ended, Message, Subject};
use crate::base::task::{consume_budget, note_wait};
use crate::{Error, Result};
use alloc::rc::Rc;
use core::future::poll_fn;
use core::pin::Pin;
use rel4_sys::protocol::channel::wire::write_unanswered;

/// A received request, to be answered now or later, in any order. If it is dropped, the caller gets
/// [`Error::Unanswered`].
///
/// Until then it takes up room in its channel, even if it is one-way. So a server never holds more
/// than the channel's [capacity](super::Options::capacity) from one client.
pub struct Request {
    channel: Rc<Channel>,
    token: usize,
    expects_reply: bool,
    answered: bool,
}

impl Request {
    #[inline(always)]
    pub(super) fn new(channel: &Rc<Channel>, envelope: Envelope) -> Self {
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
    pub(crate) fn channel(&self) -> &Rc<Channel> {
        &self.channel
    }

    /// Waits until the client drops its call, or the channel closes. The request must still be
    /// answered or dropped, to give its room back. After that, only the closing ends this wait.
    pub fn cancelled(&self) -> impl Future<Output = ()> + use<> {
        let mut ended = self.ended();
        async move {
            consume_budget().await;
            poll_fn(|task| {
                note_wait(&"a call to be cancelled");
                Pin::new(&mut ended).poll(task)
            })
            .await;
        }
    }

    pub(crate) fn ended(&self) -> Ended {
        Ended::new(&self.channel, Subject::Call(self.token))
    }

    /// The channel that it came on.
    pub fn connection(&self) -> Connection {
        Connection(self.channel.clone())
    }

    /// Whether it came from [`call`](crate::ipc::Client::call), and not from [`send`](crate::ipc::Client::send).
    pub fn expects_reply(&self) -> bool {
        self.expects_reply
    }

    /// Replies. This never waits, since each request brings the room for its reply. A reply to a
    /// one-way message goes nowhere.
    #[inline(always)]
    pub fn reply(mut self, message: &mut Message) -> Result<()> {
        if !self.channel.watch() {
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
        if !self.answered && self.channel.watch() {
            write_unanswered(&self.channel.outgoing, self.token);
        }
    }
}

/// A server's handle on one client's channel. The channel's memory stays while this does.
#[derive(Clone)]
pub struct Connection(pub(crate) Rc<Channel>);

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
        self.0.is_closed()
    }

    /// Waits until the channel closes, for instance to free what the client had.
    pub async fn closed(&self) {
        consume_budget().await;
        _ = self.0.served().until_closed.take(&"a client to go").await;
    }

    /// Closes the channel: the client's pending calls end with [`Error::Disconnected`].
    pub fn close(&self) {
        self.0.close();
    }
}
