//! A server's receives on stock seL4.
//!
//! A helper thread receives, saves each caller's reply capability in a slot, and queues the message.

use super::{BACKLOG, Message, Request};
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

pub struct Helper {
    helper: Native,
    queue: Consumer<Incoming>,
    shared: Arc<Shared>,
}

impl Helper {
    pub async fn new(endpoint: Typed<Endpoint>, unanswered: usize) -> Result<Self> {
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

    pub async fn recv(&mut self, message: &mut Message) -> Result<Request> {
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

impl Drop for Helper {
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
                let capability = spare.take_if(|_| message.received_capability());
                caller.path().cnode_save_caller_blocking().map(|()| {
                    let request = Request {
                        caller: Some(super::Caller::Saved(Caller(caller))),
                        badge,
                        capability,
                        unanswered: shared.unanswered,
                    };
                    (message, request)
                })
            }
            Err(error) => Err(error),
        };
        _ = queue.push(incoming);
        shared.has_message.notify_one();
    }
}

/// The slot that a reply capability was saved in.
#[derive(Debug)]
pub struct Caller(Slot);

impl Caller {
    #[allow(unsafe_code)]
    #[inline(never)]
    pub fn reply(self, message: &Message) {
        // SAFETY: the slot is private, and SaveCaller has left a reply capability there, or nothing.
        unsafe { message.send(Syscall::Send, self.0.cptr()) };
    }
}
