//! An async server for clients that use `seL4_Call`.

mod helper;
mod receives;

use super::Message;
use crate::Result;
use crate::base::task::consume_budget;
use crate::cap::{Endpoint, Rights};
use crate::memory::{Slot, Typed};
use crate::operation::Operations;
use alloc::boxed::Box;
use core::fmt;

/// The label of the empty reply that a caller gets if the server drops its request.
pub const UNANSWERED: usize = usize::MAX >> 12;
/// How many messages are taken in before the task asks for them. Further callers wait in the kernel.
const BACKLOG: usize = 16;

/// Receives from an endpoint for a task, which may answer in any order.
///
/// Dropping it answers the callers that it had taken in with [`UNANSWERED`]. Later ones wait in the
/// kernel, for the next server.
pub struct Server(Receiver);

enum Receiver {
    Operations(receives::Receives),
    Helper(helper::Helper),
}

impl Server {
    /// Starts to receive, until this is dropped. On stock seL4, no client may have one of the two
    /// highest badges.
    pub async fn new(endpoint: Endpoint) -> Result<Self> {
        Self::with_label(endpoint, UNANSWERED).await
    }

    /// Like [`new`](Self::new), with another label for the reply to a request that is dropped.
    pub(crate) async fn with_label(endpoint: Endpoint, unanswered: usize) -> Result<Self> {
        let endpoint = Typed::copy(endpoint, Rights::all()).await?;
        Ok(Self(match Operations::current().is_some() {
            true => Receiver::Operations(receives::Receives::new(endpoint, unanswered)?),
            false => Receiver::Helper(helper::Helper::new(endpoint, unanswered).await?),
        }))
    }

    /// Waits for the next message, and puts it in `message`. Once the endpoint has been destroyed or
    /// revoked, this gives [`Error::Disconnected`](crate::Error::Disconnected). It gives
    /// [`Error::OutOf`](crate::Error::OutOf) while too many requests are kept, and loses no message then.
    ///
    /// # Dropping the future
    /// No message is lost.
    pub async fn recv(&mut self, message: &mut Message) -> Result<Request> {
        consume_budget().await;
        match &mut self.0 {
            Receiver::Operations(receives) => {
                core::future::poll_fn(|task| receives.poll(task.waker(), message)).await
            }
            Receiver::Helper(helper) => Box::pin(helper.recv(message)).await,
        }
    }
}

/// A caller that waits for its reply. Dropping this replies with the label [`UNANSWERED`].
pub struct Request {
    caller: Option<Caller>,
    badge: usize,
    capability: Option<Slot>,
    unanswered: usize,
}

/// Where the right to reply is.
enum Caller {
    Operation(receives::Caller),
    Saved(helper::Caller),
}

impl Request {
    /// The capability that came with the message, if one did.
    pub fn take_capability(&mut self) -> Option<Slot> {
        self.capability.take()
    }

    /// The badge of the caller's endpoint capability.
    pub fn badge(&self) -> usize {
        self.badge
    }

    /// Replies, without blocking. Nothing happens if the sender did not call, or is gone.
    ///
    /// Like a queued syscall, the reply leaves when this task next waits or its thread blocks.
    #[inline]
    pub fn reply(mut self, message: &Message) {
        self.send(message);
    }

    #[inline]
    fn send(&mut self, message: &Message) {
        match self.caller.take() {
            Some(Caller::Operation(caller)) => caller.reply(message),
            Some(Caller::Saved(caller)) => caller.reply(message),
            None => {}
        }
    }

    #[cold]
    fn send_unanswered(&mut self) {
        let mut message = Message::new();
        message.label = self.unanswered;
        self.send(&message);
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        if self.caller.is_some() {
            self.send_unanswered();
        }
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Request");
        if let Some(Caller::Saved(caller)) = &self.caller {
            fields.field("caller", caller);
        }
        fields
            .field("badge", &self.badge)
            .field("capability", &self.capability)
            .finish_non_exhaustive()
    }
}
