//! A server's receives as operations.
//!
//! Several wait on the endpoint, and get its messages in the order in which they were started. One that
//! has a message holds the right to reply, and its reply starts it again in the same request.
#![allow(unsafe_code)]

use super::{BACKLOG, Message, Request};
use crate::base::error::no_heap;
use crate::cap::message::Transfer;
use crate::cap::{Capability, Endpoint};
use crate::memory::{Slot, Typed};
use crate::operation::{InFlight, Operations, Start, Status};
use crate::sync::Lock;
use crate::{Error, Result};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::task::{Poll, Waker};

/// One more than the backlog, since the one that a request takes is replaced only later.
const RECEIVES: usize = BACKLOG + 1;

/// An operation, and an empty slot for a capability that comes with its message.
type Receive = Box<InFlight<Option<(Transfer, Slot)>>>;

struct Shared {
    /// The server's own copy. It outlasts every receive, so they need not pin it.
    endpoint: Typed<Endpoint>,
    started: Lock<Started>,
}

struct Started {
    /// Oldest first. It never grows, so nothing is allocated under the lock.
    receives: VecDeque<Receive>,
    /// The runtime that polled the server last, which alone starts receives. 0 once it has stopped.
    home: u64,
    /// How many were started by an earlier runtime. The kernel may see those after newer ones.
    foreign: usize,
}

pub struct Receives {
    shared: Arc<Shared>,
    unanswered: usize,
    is_disconnected: bool,
}

enum Found {
    Ended(Receive),
    Nothing,
    TooFew,
}

impl Receives {
    pub fn new(endpoint: Typed<Endpoint>, unanswered: usize) -> Result<Self> {
        let mut receives = VecDeque::new();
        receives.try_reserve_exact(RECEIVES).map_err(no_heap)?;
        let started = Lock::new(Started {
            receives,
            home: Operations::current().map_or(0, Operations::id),
            foreign: 0,
        });
        let server = Self {
            shared: Arc::new(Shared { endpoint, started }),
            unanswered,
            is_disconnected: false,
        };
        server.fill_up()?;
        Ok(server)
    }

    /// Starts the receives that are missing. It fails only if there is none at all.
    #[cold]
    fn fill_up(&self) -> Result<()> {
        let count = self.shared.started.with(|started| started.receives.len());
        for count in count..RECEIVES {
            match self.start_one() {
                Ok(receive) => (self.shared.started).with(|all| all.receives.push_back(receive)),
                Err(error) if count == 0 => return Err(error),
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn start_one(&self) -> Result<Receive> {
        let slot = Slot::new()?;
        let transfer = Transfer::new(None, Some(slot.path()));
        let mut receive = Box::new(InFlight::new(Some((transfer, slot)))?);
        let (buffer, guard) = receive.parts();
        Message::new().store(buffer, guard.as_ref().map(|(transfer, _)| transfer));
        // SAFETY: the guard pins the slot, and `stop` cancels the receive before the endpoint goes.
        unsafe { receive.start(Start::Recv, self.shared.endpoint.cptr()) }?;
        Ok(receive)
    }

    #[inline(always)]
    pub fn poll(&mut self, task: &Waker, message: &mut Message) -> Poll<Result<Request>> {
        let mut may_be_few = false;
        loop {
            let (ends_now, started) = (self.is_disconnected, &self.shared.started);
            match started.with(|started| started.find(task, may_be_few, ends_now))? {
                Found::Nothing if ends_now => return Poll::Ready(Err(Error::Disconnected)),
                Found::Nothing => return Poll::Pending,
                Found::TooFew => {
                    self.fill_up()?;
                    may_be_few = true;
                }
                Found::Ended(receive) => match receive.buffer().status() {
                    Some(Status::Done) => return Poll::Ready(Ok(self.request(receive, message))),
                    // Its endpoint has gone, or the thread that started it. A new one will tell.
                    Some(Status::Interrupted | Status::Cancelled) => may_be_few = false,
                    _ => self.stop(),
                },
            }
        }
    }

    #[inline(always)]
    fn request(&self, mut receive: Receive, message: &mut Message) -> Request {
        let (buffer, guard) = receive.parts();
        let has_capability = message.load_request(buffer);
        let slot = guard.take_if(|_| has_capability);
        Request {
            badge: buffer.badge.get(),
            capability: slot.map(|(_, slot)| slot),
            unanswered: self.unanswered,
            caller: Some(super::Caller::Operation(Caller {
                receive,
                shared: self.shared.clone(),
            })),
        }
    }

    /// Takes in no more messages. Those that have come stay.
    #[cold]
    fn stop(&mut self) {
        self.is_disconnected = true;
        let mut receives = self.shared.started.with(|started| {
            (started.home, started.foreign) = (0, 0);
            core::mem::take(&mut started.receives)
        });
        // From the back, so that no message passes from one that is cancelled to one that is not yet.
        receives.iter_mut().rev().for_each(|one| _ = one.cancel());
        receives.retain(|one| one.buffer().status() == Some(Status::Done));
        (self.shared.started).with(|started| started.receives = receives);
    }
}

impl Drop for Receives {
    fn drop(&mut self) {
        self.stop();
        let mut message = Message::new();
        let take = |started: &mut Started| started.receives.pop_front();
        while let Some(receive) = self.shared.started.with(take) {
            drop(self.request(receive, &mut message));
        }
    }
}

impl Started {
    /// Takes out the oldest receive that has ended, or else has the next end wake `task`.
    #[inline(always)]
    fn find(&mut self, task: &Waker, may_be_few: bool, has_stopped: bool) -> Result<Found> {
        if has_stopped {
            return Ok((self.receives.pop_front()).map_or(Found::Nothing, Found::Ended));
        }
        let home = Operations::current();
        if home.is_none_or(|home| home.id() != self.home) {
            self.change_home(home);
        }
        if self.receives.len() < RECEIVES && !may_be_few {
            return Ok(Found::TooFew);
        }
        let watched = if self.foreign == 0 { 1 } else { RECEIVES };
        for (index, receive) in self.receives.iter_mut().enumerate().take(watched) {
            if receive.poll(task, &"a message on an endpoint")?.is_ready() {
                if !home.is_some_and(|home| receive.was_started_by(home)) {
                    self.foreign -= 1;
                }
                return Ok((self.receives.remove(index)).map_or(Found::Nothing, Found::Ended));
            }
        }
        Ok(Found::Nothing)
    }

    #[cold]
    fn change_home(&mut self, home: Option<&Operations>) {
        let is_foreign = |one: &&Receive| !home.is_some_and(|home| one.was_started_by(home));
        self.foreign = self.receives.iter().filter(is_foreign).count();
        self.home = home.map_or(0, Operations::id);
    }
}

/// The receive that holds the right to reply.
pub struct Caller {
    receive: Receive,
    shared: Arc<Shared>,
}

impl Caller {
    #[inline]
    pub fn reply(self, message: &Message) {
        let Self {
            mut receive,
            shared,
        } = self;
        let home = Operations::current().filter(|home| receive.was_started_by(home));
        let Some(home) = home.filter(|_| !message.has_attachment()) else {
            return reply_now(&receive, message);
        };
        message.store_words(receive.buffer());
        let unused = shared.started.with(|started| {
            let is_wanted = started.home == home.id() && started.receives.len() < RECEIVES;
            if !is_wanted || receive.guard().is_none() {
                return Some(receive);
            }
            // SAFETY: as in `start_one`. The lock keeps `stop` from missing this receive.
            match unsafe { receive.start(Start::ReplyRecv, shared.endpoint.cptr()) } {
                Ok(()) => started.receives.push_back(receive),
                Err(_) => return Some(receive),
            }
            None
        });
        if let Some(receive) = unused {
            receive.reply();
        }
    }
}

#[cold]
fn reply_now(receive: &Receive, message: &Message) {
    let transfer = message.pin_attachment();
    message.store(receive.buffer(), Some(&transfer));
    receive.reply_by_trap();
}
