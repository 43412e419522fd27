//! The calling end.

use super::call::{Call, ROOM};
use super::calls::{Calls, Record};
use super::channel::{Channel, Role};
use super::wire::ONE_WAY;
use super::{Buffer, Message, names};
use crate::broker::protocol::{Offer, Request, Side};
use crate::{Error, Result};
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::RefCell;

/// A connection to a [`Server`](super::Server). Any number of tasks of its thread may call at once.
///
/// Dropping it closes the channel. The server still receives what was sent.
pub struct Client {
    pub(super) channel: RefCell<Rc<Channel>>,
    name: String,
    protocol: u64,
}

impl Client {
    /// Connects to the server of this name. If there is none yet, this waits for one.
    ///
    /// A child process needs its parent's [permission](crate::process::Builder::uses).
    pub async fn connect(name: &str) -> Result<Self> {
        Self::connect_with(name, 0).await
    }

    /// Connects to a server that has this [protocol](super::Options::protocol) number, or fails with
    /// [`Error::VersionMismatch`].
    pub async fn connect_with(name: &str, protocol: u64) -> Result<Self> {
        Ok(Self {
            channel: RefCell::new(open(name, protocol).await?),
            name: name.into(),
            protocol,
        })
    }

    /// Connects again if the channel has closed, waiting for a server if need be. Until then every
    /// call fails, so that no restart of a server goes unnoticed.
    pub async fn reconnect(&self) -> Result<()> {
        // The caller may have heard of the server's end before this thread's runtime has.
        super::channels::take_events();
        // Many tasks may notice at once, and one channel serves them all.
        while self.is_closed() {
            if let Some(channel) = try_open(&self.name, self.protocol)? {
                self.channel.replace(channel);
                break;
            }
            names::await_server(&self.name).await;
        }
        Ok(())
    }

    /// Whether this end knows that the server is gone.
    pub fn is_closed(&self) -> bool {
        self.channel.borrow().closed.get()
    }

    /// Sends `message`, and overwrites it with the reply. If the channel is full, this first waits its turn.
    ///
    /// After [`Error::Disconnected`] the server may or may not have acted on the request.
    ///
    /// # Dropping the future
    /// While it waits for room, nothing has been sent. After that the server still gets the request,
    /// and its reply is dropped, with any buffer or capability in it.
    #[inline(always)]
    pub fn call<'a>(&'a self, message: &'a mut Message) -> impl Future<Output = Result<()>> {
        Call::new(self, message)
    }

    /// Sends `message` with no reply. It is done once the message is in the ring, and waits only for
    /// room. If it is dropped before that, nothing has been sent.
    pub async fn send(&self, message: &mut Message) -> Result<()> {
        let channel = self.channel();
        channel.calls().room.take(ROOM).await?;
        channel.request(ONE_WAY, message).map(drop)
    }

    /// A buffer of `length` bytes to send on this channel. If there is no room, this waits its turn.
    pub async fn buffer(&self, length: usize) -> Result<Buffer> {
        Buffer::new(&self.channel(), length).await
    }

    /// Like [`buffer`](Self::buffer), but where that would wait, this runs out of
    /// [`Buffers`](crate::Resource::Buffers).
    pub fn try_buffer(&self, length: usize) -> Result<Buffer> {
        Buffer::try_new(&self.channel(), length)
    }

    #[inline]
    pub(super) fn channel(&self) -> Rc<Channel> {
        self.channel.borrow().clone()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.channel.get_mut().close();
    }
}

impl Channel {
    #[inline(always)]
    pub(super) fn calls(&self) -> &Calls {
        match &self.role {
            Role::Client(calls) => calls,
            Role::Server(_) => unreachable!("a client holds the client's end"),
        }
    }

    /// Queues a request for which room has been taken.
    pub(super) fn request(&self, flags: usize, message: &mut Message) -> Result<&Record> {
        if self.closed.get() {
            return Err(Error::Disconnected);
        }
        let record = self.calls().take();
        self.write(record.token(), flags, message)
            .inspect_err(|_| self.calls().give(record))?;
        Ok(record)
    }
}

async fn open(name: &str, protocol: u64) -> Result<Rc<Channel>> {
    loop {
        match try_open(name, protocol)? {
            Some(channel) => return Ok(channel),
            None => names::await_server(name).await,
        }
    }
}

/// `None` if no server listens; the broker then rings when one starts to.
#[inline(never)]
fn try_open(name: &str, protocol: u64) -> Result<Option<Rc<Channel>>> {
    let offer: Result<Option<Offer>> = names::ask(name, |thread| Request::Connect {
        thread,
        name,
        protocol,
    });
    let open = |offer: Offer| {
        let calls = Calls::new(offer.options.capacity);
        Channel::open(offer, Side::Client, Role::Client(calls))
    };
    let channel = offer.and_then(|offer| offer.map(open).transpose());
    channel.inspect_err(|error| names::warn("connect to", name, "uses", error))
}
