//! The calling end.

use super::SharedMemory;
use super::link::{self, ClientEnd, Lease};
use super::names::{self, Awaited};
use crate::Result;
use crate::base::task::budget_failure;
use crate::channel::{self, Buffer, Call, Channel, Message, Side, Transfer};
use crate::protocol::{Offer, Request};
use crate::sync::Permits;
use alloc::rc::Rc;
use alloc::string::String;

/// A connection to a [`Server`](super::Server). Any number of tasks of its thread may call at once.
///
/// Dropping it closes the channel. The server still receives what was sent.
pub struct Client {
    end: ClientEnd,
    reconnecting: Permits,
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
    /// [`VersionMismatch`](crate::Error::VersionMismatch).
    pub async fn connect_with(name: &str, protocol: u64) -> Result<Self> {
        Ok(Self {
            end: open(name, protocol).await?,
            reconnecting: Permits::new(1),
            name: name.into(),
            protocol,
        })
    }

    /// Connects again if the channel has closed, waiting for a server if need be. Until then every
    /// call fails, so that no restart of a server goes unnoticed.
    ///
    /// It also replaces a channel in which dropped calls, still unanswered, leave no room for new
    /// ones. The other calls on that channel end with [`Disconnected`](crate::Error::Disconnected).
    pub async fn reconnect(&self) -> Result<()> {
        // Many tasks may notice at once, and one channel serves them all.
        let _turn = self.reconnecting.hold(&"another task to reconnect").await?;
        // The caller may have heard of the server's end before this thread's runtime has.
        let channel = self.channel();
        let ask = Request::IsClosed {
            channel: channel.id,
            side: Side::Client,
        };
        if names::mailbox_for(&self.name)?
            .call(&ask, |closed| closed == Ok(true))
            .await
        {
            channel.peer_is_gone();
        }
        if channel.is_blocked_by_dropped_calls() {
            channel.close();
        }
        drop(channel);
        if self.is_closed() {
            self.end.0.swap(&open(&self.name, self.protocol).await?.0);
        }
        Ok(())
    }

    /// Whether this end knows that the server is gone.
    pub fn is_closed(&self) -> bool {
        self.end.0.borrow().is_closed()
    }

    /// Sends `message`, and overwrites it with the reply. If the channel is full, this first waits its turn.
    ///
    /// After [`Disconnected`](crate::Error::Disconnected) the server may or may not have acted on the request.
    ///
    /// # Dropping the future
    /// While it waits for room, nothing has been sent. It may be sent as soon as there is room, before the
    /// future is polled again. After that the server still gets the request, and its reply is dropped,
    /// with any buffer or capability in it.
    #[inline(always)]
    pub fn call<'a>(&'a self, message: &'a mut Message) -> impl Future<Output = Result<()>> {
        Call::new(&self.end.0, message)
    }

    /// Sends `message` with no reply. It is done once the message is in the ring, and waits only for
    /// room. If it is dropped before that, nothing has been sent.
    pub async fn send(&self, message: &mut Message) -> Result<()> {
        channel::send(&self.channel(), message).await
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

    /// Makes `memory` ready to go in a [message](Message::transfer) on this channel.
    pub async fn share(&self, memory: &SharedMemory) -> Result<Transfer> {
        memory.transfer(&self.channel()).await
    }

    #[inline]
    pub(crate) fn channel(&self) -> Rc<Channel> {
        self.end.0.borrow().clone()
    }
}

/// It is boxed, since tasks that connect are often those that then call in a loop.
async fn open(name: &str, protocol: u64) -> Result<ClientEnd> {
    let end = alloc::boxed::Box::pin(find_and_open(name, protocol)).await;
    budget_failure(end.inspect_err(|error| names::warn("connect to", name, "uses", error))).await
}

async fn find_and_open(name: &str, protocol: u64) -> Result<ClientEnd> {
    let mailbox = names::mailbox_for(name)?;
    let request = Request::Connect {
        thread: mailbox.thread,
        name,
        protocol,
    };
    let name = Rc::<str>::from(name);
    let mut awaited: Option<Awaited> = None;
    loop {
        let (listens, server) = (mailbox.listens(), name.clone());
        let lease = |offer: Result<Option<Offer>>| {
            let offer = offer.transpose()?;
            Some(offer.map(|offer| Lease::new(offer, Side::Client, server)))
        };
        if let Some(lease) = mailbox.call(&request, lease).await {
            awaited
                .iter_mut()
                .for_each(|awaited| awaited.is_over = true);
            return link::open_client(mailbox, lease?).await;
        }
        let awaited = awaited.get_or_insert_with(|| Awaited::new(mailbox, name.clone()));
        while mailbox.listens() == listens {
            awaited.next_listener().await;
        }
    }
}
