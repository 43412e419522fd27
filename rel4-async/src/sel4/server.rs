//! An async server for clients that use `seL4_Call`.
//!
//! A helper thread receives, saves each caller's reply capability in a slot, and queues the message.

use super::Message;
use crate::base::task::consume_budget;
use crate::cap::endpoint::GONE;
use crate::cap::{CapKind, Capability, Endpoint, Notification, Rights, process};
use crate::memory::{self, Owned, Slot, Typed};
use crate::sync::Notify;
use crate::syscall::kind_of;
use crate::thread::{Builder, Native, helper_stack};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use rel4_sys::syscall::Syscall;
use rtrb::{Consumer, Producer, RingBuffer};

/// The label of the empty reply that a caller gets if the server drops its request.
pub const UNANSWERED: usize = usize::MAX >> 12;
/// Further callers wait in the kernel.
const BACKLOG: usize = 16;
/// No client may have this badge.
const STOP: usize = usize::MAX;
/// The badge of a signal that the queue has room. No client may have it either.
const ROOM: usize = STOP - 1;

struct Shared {
    has_message: Notify,
    wants_room: AtomicBool,
    /// Bound to the helper, so that a signal ends its `seL4_Recv` as well as its wait for room.
    bound: Owned<Notification>,
    stop: Typed<Notification>,
    room: Typed<Notification>,
    unanswered: usize,
}

type Incoming = Result<(Message, Request)>;

/// Receives from an endpoint for a task, which may answer in any order.
///
/// Dropping it answers the callers that it had taken in with [`UNANSWERED`]. Later ones wait in the
/// kernel, for the next server.
pub struct Server {
    helper: Native,
    queue: Consumer<Incoming>,
    shared: Arc<Shared>,
}

impl Server {
    /// Starts to receive, until this is dropped. No client may have one of the two highest badges.
    pub async fn new(endpoint: Endpoint) -> Result<Self> {
        Self::with_label(endpoint, UNANSWERED).await
    }

    /// Like [`new`](Self::new), with another label for the reply to a request that is dropped.
    pub(crate) async fn with_label(endpoint: Endpoint, unanswered: usize) -> Result<Self> {
        let endpoint = Typed::copy(endpoint, Rights::all()).await?;
        let bound = memory::allocate::<Notification>().await?;
        let (stop, room) = (
            Typed::mint(*bound, Rights::WRITE, STOP).await?,
            Typed::mint(*bound, Rights::WRITE, ROOM).await?,
        );
        let shared = Arc::new(Shared {
            has_message: Notify::new(),
            wants_room: AtomicBool::new(false),
            bound,
            stop,
            room,
            unanswered,
        });
        let (producer, queue) = RingBuffer::new(BACKLOG);
        let for_helper = shared.clone();
        let receive = move || {
            receive(*endpoint, producer, &for_helper);
            for_helper.has_message.notify_one();
        };
        let mut helper = Builder::new()
            .name("endpoint helper")
            .stack(helper_stack(60 << 10))
            .build()
            .await?;
        process::tcb_of(helper.record())
            .tcb_bind_notification(*shared.bound)
            .await?;
        helper.start(Box::new(receive))?;
        Ok(Self {
            helper,
            queue,
            shared,
        })
    }

    /// Waits for the next message, and puts it in `message`. Once the endpoint has been destroyed or
    /// revoked, this gives [`Error::Disconnected`].
    ///
    /// # Dropping the future
    /// No message is lost.
    pub async fn recv(&mut self, message: &mut Message) -> Result<Request> {
        consume_budget().await;
        let incoming = loop {
            let has_ended = self.queue.is_abandoned();
            match self.queue.pop() {
                Ok(incoming) => break incoming,
                Err(_) if has_ended => return Err(Error::Disconnected),
                Err(_) => {
                    self.shared
                        .has_message
                        .wait(&"a message on an endpoint")
                        .await
                }
            }
        };
        // Pairs with the fence in `receive`: it sees the room, or this sees that it wants some.
        fence(SeqCst);
        if self.shared.wants_room.swap(false, SeqCst) {
            self.shared.room.signal();
        }
        let request;
        (*message, request) = incoming?;
        Ok(request)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stop.signal();
        // Callers that come from now on must find no receiver.
        self.helper.wait_for_end();
    }
}

fn receive(endpoint: Endpoint, mut queue: Producer<Incoming>, shared: &Shared) {
    // For a capability that comes with a message.
    let mut spare = None;
    loop {
        while queue.is_full() {
            shared.wants_room.store(true, SeqCst);
            fence(SeqCst);
            if queue.is_full() && shared.bound.wait_blocking() == STOP {
                return;
            }
        }
        // The slots come first, so that no caller is received who cannot be answered.
        let slots = spare.take().map_or_else(Slot::new, Ok);
        let incoming = match slots.and_then(|capability| Ok((Slot::private()?, capability))) {
            Ok((caller, capability)) => {
                let mut message = Message::new();
                message.receive_capability_in(capability.path());
                let badge = endpoint.recv_unless_gone(Syscall::Recv, &mut message);
                match badge {
                    0 if message.label == GONE && kind_of(endpoint.cptr()) == CapKind::Null => {
                        return;
                    }
                    STOP => return,
                    ROOM => continue,
                    _ => message.forget_receive_slot(),
                }
                spare = Some(capability);
                let request = Request {
                    capability: spare.take_if(|_| message.received_capability()),
                    badge,
                    caller: None,
                    unanswered: shared.unanswered,
                };
                request
                    .save_caller(caller)
                    .map(|request| (message, request))
            }
            Err(error) => Err(error),
        };
        _ = queue.push(incoming);
        shared.has_message.notify_one();
    }
}

/// A caller that waits for its reply. Dropping this replies with the label [`UNANSWERED`].
#[derive(Debug)]
pub struct Request {
    caller: Option<Slot>,
    badge: usize,
    capability: Option<Slot>,
    unanswered: usize,
}

impl Request {
    fn save_caller(mut self, slot: Slot) -> Result<Self> {
        slot.path().cnode_save_caller_blocking()?;
        self.caller = Some(slot);
        Ok(self)
    }

    /// The capability that came with the message, if one did.
    pub fn take_capability(&mut self) -> Option<Slot> {
        self.capability.take()
    }

    /// The badge of the caller's endpoint capability.
    pub fn badge(&self) -> usize {
        self.badge
    }

    /// Replies, without blocking. Nothing happens if the sender did not call, or is gone.
    pub fn reply(mut self, message: &Message) {
        self.send(message);
    }

    fn send(&mut self, message: &Message) {
        if let Some(caller) = self.caller.take() {
            #[allow(unsafe_code)]
            // SAFETY: the slot is private, and `save_caller` has left a reply capability there, or nothing.
            unsafe {
                message.send(Syscall::Send, caller.cptr());
            }
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.caller.is_some() {
            let mut message = Message::new();
            message.label = self.unanswered;
            self.send(&message);
        }
    }
}
