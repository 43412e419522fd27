//! The calling end.
//!
//! Each request has a record, named in its token together with a generation, so that a late or
//! forged reply matches nothing. A record goes `Free` → `Waiting` → `Answered` → `Free`. If its
//! future is dropped while it waits, it is `Abandoned` until the reply has come and been dropped.

use super::channel::{Channel, Role};
use super::permits::Permits;
use super::wire::{Arrived, Envelope, ONE_WAY, UNANSWERED};
use super::{Buffer, Message};
use crate::broker::link;
use crate::broker::protocol::{Offer, Request, Side};
use crate::{Error, Resource, Result, runtime};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::future::poll_fn;
use core::task::{Poll, Waker};
use rel4_sys::ring::Corrupt;

const GENERATION: usize = 1 << 32;
const ROOM: &&str = &"room in a channel";

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Free,
    Waiting,
    Abandoned,
    Answered,
    Unanswered,
    OutOfSlots,
    Disconnected,
}

struct Record {
    /// The generation and the record's index.
    token: usize,
    state: State,
    waker: Option<Waker>,
    reply: Message,
}

#[derive(Default)]
struct Records {
    all: Vec<Record>,
    free: Vec<u32>,
}

impl Records {
    #[inline]
    fn take(&mut self) -> &mut Record {
        let index = self
            .free
            .pop()
            .map_or_else(|| self.add(), |index| index as usize);
        &mut self.all[index]
    }

    #[cold]
    fn add(&mut self) -> usize {
        let token = self.all.len();
        self.all.push(Record {
            token,
            state: State::Free,
            waker: None,
            reply: Message::new(),
        });
        token
    }

    #[inline]
    fn give(&mut self, index: usize) {
        let record = &mut self.all[index];
        (record.state, record.token) = (State::Free, record.token.wrapping_add(GENERATION));
        self.free.push(index as u32);
    }

    /// Frees a record whose reply nobody wants, and what came with it.
    #[cold]
    fn discard(&mut self, index: usize) {
        self.all[index].reply = Message::new();
        self.give(index);
    }
}

pub struct Calls {
    records: RefCell<Records>,
    /// One for each request that may be unanswered.
    room: Permits,
}

impl Calls {
    /// Completes the calls whose replies the ring is known to hold.
    #[inline]
    pub(super) fn take_replies(&self, channel: &Rc<Channel>) -> Result<(), Corrupt> {
        let mut records = self.records.borrow_mut();
        loop {
            let Some(entry) = channel.incoming.borrow_mut().pop() else {
                return Ok(());
            };
            let envelope = Envelope::of(entry);
            let index = envelope.token % GENERATION;
            let record = records
                .all
                .get_mut(index)
                .filter(|record| record.token == envelope.token)
                .ok_or(Corrupt)?;
            if !matches!(record.state, State::Waiting | State::Abandoned) {
                return Err(Corrupt);
            }
            let state = match channel.read(entry, envelope, &mut record.reply)? {
                Arrived::Whole if envelope.has(UNANSWERED) => State::Unanswered,
                Arrived::Whole => State::Answered,
                Arrived::WithoutCapability => State::OutOfSlots,
            };
            if core::mem::replace(&mut record.state, state) == State::Abandoned {
                records.discard(index);
            } else if let Some(waker) = record.waker.take() {
                waker.wake();
            }
            self.room.give();
        }
    }

    pub(super) fn fail_all(&self) {
        self.room.close();
        for record in self
            .records
            .borrow_mut()
            .all
            .iter_mut()
            .filter(|record| record.state == State::Waiting)
        {
            record.state = State::Disconnected;
            record.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Queues a request for which room has been taken, and returns its record's index.
    #[inline]
    fn submit(&self, channel: &Channel, flags: usize, message: &mut Message) -> Result<usize> {
        if channel.closed.get() {
            return Err(Error::Disconnected);
        }
        let mut records = self.records.borrow_mut();
        let record = records.take();
        let index = record.token % GENERATION;
        record.state = if flags == ONE_WAY {
            State::Abandoned
        } else {
            State::Waiting
        };
        if let Err(error) = channel.write(record.token, flags, message) {
            records.give(index);
            self.room.give();
            return Err(error);
        }
        Ok(index)
    }
}

/// A call whose reply has not been collected.
struct Pending<'a> {
    calls: &'a Calls,
    index: usize,
}

impl Drop for Pending<'_> {
    #[cold]
    fn drop(&mut self) {
        let mut records = self.calls.records.borrow_mut();
        let record = &mut records.all[self.index];
        record.waker = None;
        match record.state {
            State::Waiting => record.state = State::Abandoned,
            _ => records.discard(self.index),
        }
    }
}

/// A connection to a [`Server`](super::Server). Any number of tasks of its thread may call at once.
///
/// Dropping it closes the channel. The server still receives what was sent.
pub struct Client {
    channel: RefCell<Rc<Channel>>,
    name: String,
    protocol: u64,
}

impl Client {
    /// Connects to the server of this name. If there is none yet, this waits for one.
    ///
    /// A child process needs its parent's [leave](crate::process::Builder::uses).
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
            runtime::current().channels.broker_rings().await;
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
    #[inline]
    pub async fn call(&self, message: &mut Message) -> Result<()> {
        let channel = self.channel();
        let calls = calls_of(&channel);
        if !calls.room.try_take() {
            calls.room.take(ROOM).await?;
        }
        let pending = Pending {
            calls,
            index: calls.submit(&channel, 0, message)?,
        };
        let state = poll_fn(|task| {
            let mut records = pending.calls.records.borrow_mut();
            let record = &mut records.all[pending.index];
            let state = record.state;
            match state {
                State::Waiting => {
                    runtime::note_wait(&"a reply");
                    record.waker = Some(task.waker().clone());
                    return Poll::Pending;
                }
                State::Answered => {
                    message.take_from(&mut record.reply);
                    records.give(pending.index);
                }
                _ => records.discard(pending.index),
            }
            Poll::Ready(state)
        })
        .await;
        core::mem::forget(pending);
        match state {
            State::Answered => Ok(()),
            State::Unanswered => Err(Error::Unanswered),
            State::OutOfSlots => Err(Error::OutOf(Resource::Slots)),
            _ => Err(Error::Disconnected),
        }
    }

    /// Sends `message` with no reply. It is done once the message is in the ring, and waits only for
    /// room. If it is dropped before that, nothing has been sent.
    pub async fn send(&self, message: &mut Message) -> Result<()> {
        let channel = self.channel();
        let calls = calls_of(&channel);
        calls.room.take(ROOM).await?;
        calls.submit(&channel, ONE_WAY, message).map(drop)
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
    fn channel(&self) -> Rc<Channel> {
        self.channel.borrow().clone()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.channel.get_mut().close();
    }
}

#[inline]
fn calls_of(channel: &Channel) -> &Calls {
    match &channel.role {
        Role::Client(calls) => calls,
        Role::Server(_) => unreachable!("a client holds the client's end"),
    }
}

async fn open(name: &str, protocol: u64) -> Result<Rc<Channel>> {
    loop {
        match try_open(name, protocol)? {
            Some(channel) => return Ok(channel),
            None => runtime::current().channels.broker_rings().await,
        }
    }
}

/// `None` if no server listens; the broker then rings when one starts to.
fn try_open(name: &str, protocol: u64) -> Result<Option<Rc<Channel>>> {
    let offer: Option<Offer> = link::call(&Request::Connect {
        thread: super::thread_for(name)?,
        name,
        protocol,
    })?;
    let open = |offer: Offer| {
        let calls = Calls {
            records: RefCell::default(),
            room: Permits::new(offer.options.capacity),
        };
        Channel::open(offer, Side::Client, Role::Client(calls))
    };
    offer.map(open).transpose()
}
