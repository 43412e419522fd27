//! Rights that the broker keeps for this process, and passing them through a channel.

use super::{Mailbox, SharedMemory};
use crate::base::task::budget_failure;
use crate::base::{context, thread};
use crate::channel::{Channel, Transfer};
use crate::memory::{Region, Slot};
use crate::protocol::handle::{Item, Source};
use crate::protocol::{self, BROKER_PRIORITY, HandleRequest, Id, Request};
use crate::sync::Lock;
use crate::{Error, Result};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use serde::de::DeserializeOwned;

/// Asks the broker. `then` runs even if the future is dropped, so that it can give the answer an owner.
pub async fn ask<R: DeserializeOwned, T: 'static>(
    request: HandleRequest<'_>,
    then: impl FnOnce(R) -> T + 'static,
) -> Result<T> {
    let request = Request::Handle(request);
    match Mailbox::current() {
        Some(mailbox) => mailbox.call(&request, |answer| answer.map(then)).await,
        None => protocol::call(&request).map(then),
    }
}

/// The broker cannot call itself, so it finds these after the request that it is serving.
pub static DROPPED_BY_BROKER: Lock<Vec<(Id, Option<Region>)>> = Lock::new(Vec::new());

/// Gives a handle back. The addresses of a mapping are freed once the broker has unmapped it.
pub fn give_back(handle: Id, region: Option<Region>) {
    let thread = thread::current();
    if thread.is_system && thread.priority == BROKER_PRIORITY {
        return DROPPED_BY_BROKER.with(|dropped| dropped.push((handle, region)));
    }
    let request = Request::Handle(HandleRequest::Drop { handle });
    match Mailbox::current().filter(|_| !context().blocking.get()) {
        Some(mailbox) => mailbox.post::<()>(&request, move |_| drop(region)),
        None => _ = protocol::call::<()>(&request),
    }
}

/// A handle that is given back when this is dropped, on any thread.
#[derive(Debug)]
pub struct Handle(pub Id);

impl Drop for Handle {
    fn drop(&mut self) {
        give_back(self.0, None);
    }
}

/// The right to connect to a server, which another process has passed on.
pub struct Permit {
    pub name: String,
    pub handle: Handle,
}

/// One item of a transfer, as it arrives.
pub enum Received {
    Capability(Slot),
    Memory(SharedMemory),
    Server(Permit),
}

impl Received {
    /// `slot` is the one that the request has named for a capability.
    fn new(item: Item, slot: Slot) -> Self {
        match item {
            Item::Capability => Self::Capability(slot),
            Item::Memory {
                handle,
                bytes,
                is_writable,
            } => Self::Memory(SharedMemory::adopt(handle, bytes, is_writable)),
            Item::Server { handle, name } => Self::Server(Permit {
                name,
                handle: Handle(handle),
            }),
        }
    }
}

impl Transfer {
    /// Adds to `transfer`, or to a new one. `kept` holds the source until the broker has acted.
    pub(crate) async fn put(
        channel: &Rc<Channel>,
        transfer: Option<Self>,
        source: Source<'_>,
        kept: impl Sized + 'static,
    ) -> Result<Self> {
        let (channel, side) = (channel.clone(), channel.side());
        let request = HandleRequest::Put {
            channel: channel.id,
            side,
            ticket: transfer.as_ref().and_then(|transfer| transfer.ticket),
            source,
        };
        ask(request, move |ticket| {
            drop(kept);
            transfer.unwrap_or_else(|| Self {
                channel,
                sender: side,
                ticket: Some(ticket),
            })
        })
        .await
    }

    /// Takes the next item, and says whether there are more.
    pub(crate) async fn take(&self) -> Result<(Received, bool)> {
        let Some(ticket) = self.ticket.filter(|_| self.sender != self.channel.side()) else {
            return Err(Error::InvalidInput(
                "a transfer is accepted at the other end of its channel",
            ));
        };
        let slot = Slot::new()?;
        let request = HandleRequest::Take {
            channel: self.channel.id,
            side: self.sender,
            ticket,
            slot: slot.cptr(),
        };
        ask(request, |(item, has_more)| {
            (Received::new(item, slot), has_more)
        })
        .await
    }

    /// The shared memory that the peer has sent.
    ///
    /// # Dropping the future
    /// The memory is let go of.
    pub async fn accept(self) -> Result<SharedMemory> {
        match budget_failure(self.take().await).await? {
            (Received::Memory(memory), _) => Ok(memory),
            _ => Err(Error::InvalidInput("the transfer holds no shared memory")),
        }
    }
}
