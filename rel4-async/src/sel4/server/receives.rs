//! A server's receives as operations.
//!
//! Several wait on the endpoint, and get its messages in the order in which they were started. One that
//! has a message holds the right to reply. If the reply comes before the server looks again, the same
//! request starts the receive anew. Otherwise the server starts another.
#![allow(unsafe_code)]

use super::{BACKLOG, Message, Request};
use crate::base::error::no_heap;
use crate::cap::message::Transfer;
use crate::cap::{Capability, Endpoint};
use crate::memory::{Slot, Typed, reserve_heap};
use crate::operation::{InFlight, Operations, Start, Status};
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::{Poll, Waker, ready};
use core::{mem, ptr};

/// One more than the backlog, since the one that a request takes is replaced only later.
const RECEIVES: usize = BACKLOG + 1;
const WAIT_LABEL: &&str = &"a message on an endpoint";
/// In [`Shared::last`]: a request still has the receive.
const LENT: usize = 1;
/// No runtime has this id.
const STOPPED: u64 = 0;

/// An empty slot for a capability that comes with a message. In a box, since it moves twice for each.
type ReceiveSlot = Option<Box<(Transfer, Slot)>>;
type Receive = InFlight<ReceiveSlot>;

struct Shared {
    /// The server's own copy. It outlasts every receive, so they need not pin it.
    endpoint: Typed<Endpoint>,
    /// The receive of the last request, or null once the server has looked again. Without [`LENT`] it
    /// is a box that the reply has started anew and given back.
    last: AtomicPtr<Receive>,
}

pub struct Receives {
    shared: Arc<Shared>,
    /// Oldest first.
    started: VecDeque<Box<Receive>>,
    /// The slot of the receive in [`Shared::last`]. A request that is kept for longer needs none, so
    /// the next new receive gets it.
    last_slot: ReceiveSlot,
    /// The runtime that polled the server last. It has started all those that still wait. [`STOPPED`]
    /// once the server takes in no more.
    home: u64,
    unanswered: usize,
}

impl Receives {
    pub fn new(endpoint: Typed<Endpoint>, unanswered: usize) -> Result<Self> {
        let mut started = VecDeque::new();
        started.try_reserve_exact(RECEIVES).map_err(no_heap)?;
        let last = AtomicPtr::default();
        let mut server = Self {
            shared: Arc::new(Shared { endpoint, last }),
            started,
            last_slot: None,
            home: Operations::home()?.id(),
            unanswered,
        };
        server.fill_up()?;
        Ok(server)
    }

    /// Starts the receives that are missing. It fails only if there is none at all.
    #[inline(never)]
    fn fill_up(&mut self) -> Result<()> {
        while self.started.len() < RECEIVES {
            match self.start_one() {
                Ok(receive) => self.started.push_back(receive),
                Err(error) if self.started.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// For after [`take_back`](Self::take_back), when no receive names the last slot.
    fn start_one(&mut self) -> Result<Box<Receive>> {
        let slot = self.last_slot.take().map_or_else(new_slot, Ok)?;
        let mut receive = try_box(InFlight::new(Some(slot))?)?;
        let (buffer, guard) = receive.parts();
        Message::new().store(buffer, guard.as_ref().map(|pair| &pair.0));
        // SAFETY: the guard pins the slot, and `stop` cancels the receive before the endpoint goes.
        unsafe { receive.start(Start::Recv, self.shared.endpoint.cptr()) }?;
        Ok(receive)
    }

    /// Puts the last request's receive back in line, if its reply has started it. No later reply can.
    #[inline(always)]
    fn take_back(&mut self) {
        // Pairs with the Release in `Caller::reply`.
        let last = self.shared.last.swap(ptr::null_mut(), Acquire);
        if !last.is_null() && last.addr() & LENT == 0 {
            // SAFETY: without the flag it is the box that `reply` gave up, and the swap takes it once.
            let mut receive = unsafe { Box::from_raw(last) };
            mem::swap(receive.parts().1, &mut self.last_slot);
            self.started.push_back(receive);
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, task: &Waker, message: &mut Message) -> Poll<Result<Request>> {
        self.take_back();
        if self.started.len() == RECEIVES
            && let Some(home) = Operations::current().filter(|home| home.id() == self.home)
            && let Some(first) = self.started.front()
        {
            match first.buffer().status() {
                Some(Status::Pending) if !self.is_revoked() => {
                    first.wake_at_end(home, task, WAIT_LABEL);
                    self.wake_if_revoked(home, task);
                    return Poll::Pending;
                }
                Some(Status::Done)
                    if !self.is_revoked()
                        && let Some(first) = self.started.pop_front() =>
                {
                    return Poll::Ready(Ok(self.lend(first, message)));
                }
                _ => {}
            }
        }
        let receive = ready!(self.find_message(task))?;
        Poll::Ready(Ok(self.lend(receive, message)))
    }

    /// Whether the capability has gone. Older receives wait on, as long as the endpoint is there.
    #[inline(always)]
    fn is_revoked(&self) -> bool {
        (self.started.back())
            .is_some_and(|newest| newest.buffer().status() == Some(Status::Refused))
    }

    /// For while the oldest receive waits: this thread has then started the newest too.
    #[inline(always)]
    fn wake_if_revoked(&self, home: &Operations, task: &Waker) {
        if let Some(newest) = self.started.back() {
            newest.wake_at_end(home, task, WAIT_LABEL);
        }
    }

    /// Takes out the oldest receive once it has a message, and until then has it wake `task`.
    #[inline(never)]
    fn find_message(&mut self, task: &Waker) -> Poll<Result<Box<Receive>>> {
        while self.home != STOPPED && !self.is_revoked() {
            let home = Operations::home()?;
            if home.id() != self.home {
                // Starts that another thread has queued could reach the kernel after this one's.
                self.cancel_waiting();
                self.home = home.id();
            }
            self.fill_up()?;
            let Poll::Ready(status) = self.started[0].poll(task, WAIT_LABEL) else {
                // By a trap, the receives that were just started have been refused already.
                if self.is_revoked() {
                    break;
                }
                self.wake_if_revoked(home, task);
                return Poll::Pending;
            };
            match (status?, self.started.pop_front()) {
                (Status::Done, Some(receive)) => return Poll::Ready(Ok(receive)),
                // Its endpoint has gone. A new one will tell.
                (Status::Interrupted | Status::Cancelled, _) => {}
                _ => break,
            }
        }
        self.stop();
        Poll::Ready(self.started.pop_front().ok_or(Error::Disconnected))
    }

    #[inline(always)]
    fn lend(&mut self, mut receive: Box<Receive>, message: &mut Message) -> Request {
        let (buffer, guard) = receive.parts();
        let has_capability = message.load_request(buffer);
        let badge = buffer.badge.get();
        let capability = guard.take_if(|_| has_capability).map(|pair| pair.1);
        if receive.starter() == self.home && !has_capability {
            mem::swap(receive.parts().1, &mut self.last_slot);
            self.shared.last.store(lent(&raw mut *receive), Relaxed);
        }
        let shared = self.shared.clone();
        Request {
            badge,
            capability,
            unanswered: self.unanswered,
            caller: Some(super::Caller::Operation(Caller { receive, shared })),
        }
    }

    /// Takes in no more messages. Those that have come stay.
    #[cold]
    fn stop(&mut self) {
        self.home = STOPPED;
        self.take_back();
        self.cancel_waiting();
    }

    #[cold]
    fn cancel_waiting(&mut self) {
        // From the back, so that no message passes from one that is cancelled to one that is not yet.
        (self.started.iter_mut().rev()).for_each(|one| _ = one.cancel());
        (self.started).retain(|one| one.buffer().status() == Some(Status::Done));
    }
}

impl Drop for Receives {
    fn drop(&mut self) {
        self.stop();
        let mut message = Message::new();
        while let Some(receive) = self.started.pop_front() {
            drop(self.lend(receive, &mut message));
        }
    }
}

fn new_slot() -> Result<Box<(Transfer, Slot)>> {
    let slot = Slot::new()?;
    try_box((Transfer::new(None, Some(slot.path())), slot))
}

fn try_box<T>(value: T) -> Result<Box<T>> {
    drop(reserve_heap(size_of::<T>())?);
    Ok(Box::new(value))
}

#[inline(always)]
fn lent(receive: *mut Receive) -> *mut Receive {
    receive.map_addr(|address| address | LENT)
}

/// The receive that holds the right to reply.
pub struct Caller {
    receive: Box<Receive>,
    shared: Arc<Shared>,
}

impl Caller {
    #[inline(always)]
    pub fn reply(self, message: &Message) {
        let Self { receive, shared } = self;
        let is_here = Operations::current().is_some_and(|home| receive.starter() == home.id());
        if !is_here || message.has_attachment() {
            return reply_now(&receive, message);
        }
        message.store_words(receive.buffer());
        let restart = receive.prepare_restart(shared.endpoint.cptr());
        let receive = Box::into_raw(receive);
        match (shared.last).compare_exchange(lent(receive), receive, Release, Relaxed) {
            // SAFETY: the server keeps the slot pinned, and has the receive again. If it stops
            // meanwhile, it withdraws the start before the slot or the endpoint goes.
            Ok(_) => unsafe { restart.queue() },
            // SAFETY: the box is from `into_raw` above, and nobody else has got it.
            Err(_) => unsafe { Box::from_raw(receive) }.reply_instead(restart),
        }
    }
}

#[cold]
fn reply_now(receive: &Receive, message: &Message) {
    let transfer = message.pin_attachment();
    message.store(receive.buffer(), Some(&transfer));
    receive.reply_by_trap();
}
