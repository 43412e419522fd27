//! An async server for clients that use `seL4_Call`.
//!
//! A helper thread receives, saves each caller's reply capability in a slot, and queues the message.

use super::Message;
use crate::cap::{Endpoint, Notification, Rights};
use crate::memory::{self, Owned, Slot};
use crate::thread::Builder;
use crate::{Result, runtime};
use alloc::sync::Arc;
use core::future::poll_fn;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use core::task::Poll;
use futures_util::task::AtomicWaker;
use rel4_sys::syscall::Syscall;
use rtrb::{Consumer, Producer, RingBuffer};

/// The label of the empty reply that a caller gets if the server drops its request.
pub const UNANSWERED: usize = usize::MAX >> 12;
/// Further callers wait in the kernel.
const BACKLOG: usize = 16;
/// No client may have this badge.
const STOP: usize = usize::MAX;

struct Shared {
    task: AtomicWaker,
    wants_room: AtomicBool,
    /// Bound to the helper, so that a signal ends its `seL4_Recv` as well as its wait for room.
    bound: Owned<Notification>,
    stop: Slot,
    room: Slot,
}

/// The badge of a signal that the queue has room. No client may have it either.
const ROOM: usize = STOP - 1;

type Incoming = Result<(Message, Request)>;

/// Receives from an endpoint for a task, which may answer in any order.
pub struct Server {
    queue: Consumer<Incoming>,
    shared: Arc<Shared>,
}

impl Server {
    /// Starts to receive, until this is dropped. The endpoint must outlive it, and no client may
    /// have one of the two highest badges.
    pub async fn new(endpoint: Endpoint) -> Result<Self> {
        let bound = memory::allocate::<Notification>().await?;
        let (stop, room) = (
            Slot::mint(*bound, Rights::WRITE, STOP).await?,
            Slot::mint(*bound, Rights::WRITE, ROOM).await?,
        );
        let shared = Arc::new(Shared {
            task: AtomicWaker::new(),
            wants_room: AtomicBool::new(false),
            bound,
            stop,
            room,
        });
        let (producer, queue) = RingBuffer::new(BACKLOG);
        let for_helper = shared.clone();
        let receive = move || receive(endpoint, producer, &for_helper);
        let helper = Builder::new()
            .name("endpoint helper")
            .stack(60 * 1024)
            .spawn_blocking(receive)
            .await?;
        helper.tcb().tcb_bind_notification_blocking(*shared.bound)?;
        Ok(Self { queue, shared })
    }

    /// Waits for the next message, and puts it in `message`.
    ///
    /// # Dropping the future
    /// No message is lost.
    pub async fn recv(&mut self, message: &mut Message) -> Result<Request> {
        let next = poll_fn(|task| {
            self.shared.task.register(task.waker());
            runtime::note_wait(&"a message on an endpoint");
            self.queue.pop().map_or(Poll::Pending, Poll::Ready)
        });
        let incoming = next.await;
        // Pairs with the fence in `receive`: it sees the room, or this sees that it wants some.
        fence(SeqCst);
        if self.shared.wants_room.swap(false, SeqCst) {
            Notification(self.shared.room.cptr()).signal();
        }
        let request;
        (*message, request) = incoming?;
        Ok(request)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        Notification(self.shared.stop.cptr()).signal();
    }
}

fn receive(endpoint: Endpoint, mut queue: Producer<Incoming>, shared: &Shared) {
    let mut message = Message::new();
    loop {
        while queue.is_full() {
            shared.wants_room.store(true, SeqCst);
            fence(SeqCst);
            if queue.is_full() && shared.bound.wait_blocking() == STOP {
                return;
            }
        }
        // The slot comes first, so that no caller is received who cannot be answered.
        let incoming = match Slot::new() {
            Ok(caller) => match endpoint.recv_blocking(&mut message) {
                STOP => return,
                ROOM => continue,
                badge => caller.path().cnode_save_caller_blocking().map(|()| {
                    (
                        message.clone(),
                        Request {
                            caller: Some(caller),
                            badge,
                        },
                    )
                }),
            },
            Err(error) => Err(error),
        };
        _ = queue.push(incoming);
        shared.task.wake();
    }
}

/// A caller that waits for its reply. Dropping this replies with the label [`UNANSWERED`].
#[derive(Debug)]
pub struct Request {
    caller: Option<Slot>,
    badge: usize,
}

impl Request {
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
            message.send(Syscall::Send, caller.cptr());
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.caller.is_some() {
            let mut message = Message::new();
            message.label = UNANSWERED;
            self.send(&message);
        }
    }
}
