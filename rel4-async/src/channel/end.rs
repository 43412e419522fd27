//! One end of a channel: its rings, its doorbells, and its life from opening to closing.
//!
//! ```text
//! Watched <──> Parked
//!    └───────────┴──> Closed
//! ```
//!
//! The loop looks at a *watched* channel in every turn. One that has been idle is *parked*: it costs
//! nothing until this end writes to it or the peer signals. A channel *closes* when its owner drops
//! it, when the peer is gone, or when the peer breaks the rules. Its memory stays mapped until the
//! last request or buffer is dropped.
#![allow(unsafe_code)]

use super::calls::Calls;
use super::cancellation::Cancellations;
use super::inbox::Served;
use super::pool::Pool;
use super::set::Channels;
use super::{Layout, Side};
use crate::Result;
use crate::memory::Slot;
use crate::reactor::{self, LonePeer, Reactor, vectors};
use alloc::boxed::Box;
use alloc::rc::{Rc, Weak};
use core::cell::Cell;
use core::fmt;
use core::num::NonZeroU16;
use rel4_sys::extension::ring::{Consumer, Corrupt, Producer, Ring, Word};
use rel4_sys::protocol::channel::wire::{self, ENTRY_WORDS};
use uintr_rt::Doorbell;

/// What a channel needs from its maker. It is dropped last, and the memory may go with it.
pub trait Link {
    /// The server's name, for the report of a stall.
    fn server(&self) -> &str;

    /// Tells the peer that this end has closed.
    fn close(&self);

    /// Moves a capability to where the peer finds it for the entry at this position.
    fn send_capability(&self, position: usize, capability: &Slot) -> Result<()>;

    /// The reverse. `None` if there is no slot for it.
    fn receive_capability(&self, position: usize) -> Option<Slot>;

    /// Frees what is left of a [`Transfer`](super::Transfer).
    fn discard(&self, sender: Side, ticket: NonZeroU16);
}

/// What the two ends share, and how to signal the other.
pub struct Memory {
    pub layout: Layout,
    /// Of each pair, the ring that the client writes comes first.
    pub messages: (Ring<'static, ENTRY_WORDS>, Ring<'static, ENTRY_WORDS>),
    pub returns: (Ring<'static, 1>, Ring<'static, 1>),
    pub cancellations: &'static [Word],
    pub data: *mut u8,
    /// For a peer that watches the channel, and for one that has parked it.
    pub doorbells: [Doorbell; 2],
    pub peer_is_remote: bool,
}

pub enum Role {
    Client(Calls),
    Server(Served),
}

impl Role {
    fn side(&self) -> Side {
        match self {
            Self::Client(_) => Side::Client,
            Self::Server(_) => Side::Server,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Watched,
    Parked,
    Closed,
}

/// What each message uses comes first, so that it seldom spans two pages.
#[repr(C)]
pub struct Channel {
    capacity: usize,
    status: Cell<Status>,
    pub(super) outgoing: Producer<'static, ENTRY_WORDS>,
    pub(super) incoming: Consumer<'static, ENTRY_WORDS>,
    pub(super) role: Role,
    pub(super) pool: Pool,
    pub(super) cancellations: Cancellations,
    pub(super) data: *mut u8,
    pub(super) is_remote: bool,
    pub id: u64,
    /// The sum of both rings' positions when the set last looked for idle channels.
    last_positions: Cell<usize>,
    /// How many entries had been popped and pushed when a trace last looked, and whether it had closed.
    pub(super) traced: Cell<(usize, usize, bool)>,
    doorbells: [Doorbell; 2],
    this: Weak<Self>,
    pub(super) link: Box<dyn Link>,
}

impl Channel {
    /// Makes an end, and adds it to the thread's channels.
    ///
    /// # Safety
    /// The rings, the words, the layout's data region and the doorbells stay valid until `link` is dropped.
    pub unsafe fn open(id: u64, role: Role, memory: Memory, link: Box<dyn Link>) -> Rc<Self> {
        let Memory {
            layout,
            messages,
            returns,
            ..
        } = memory;
        let (outgoing, incoming) = role.side().own_first(messages);
        let pool = Pool::new(layout, role.side(), returns);
        let incoming = incoming.consumer();
        // The peer may have signalled already, when this thread did not know the channel.
        incoming.go_online();
        let channel = Rc::new_cyclic(|this| Self {
            outgoing: outgoing.producer(),
            incoming,
            role,
            pool,
            cancellations: Cancellations::new(memory.cancellations),
            data: memory.data,
            is_remote: memory.peer_is_remote,
            id,
            capacity: layout.capacity,
            status: Cell::new(Status::Watched),
            last_positions: Cell::new(usize::MAX),
            traced: Cell::default(),
            doorbells: memory.doorbells,
            this: this.clone(),
            link,
        });
        if let Role::Client(calls) = &channel.role {
            calls.belong_to(&channel.this);
        }
        Channels::current().add(channel.clone());
        channel
    }

    pub fn side(&self) -> Side {
        self.role.side()
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.status.get() == Status::Closed
    }

    #[inline(always)]
    pub(super) fn is_watched(&self) -> bool {
        self.status.get() == Status::Watched
    }

    #[inline(always)]
    pub(super) fn is_parked(&self) -> bool {
        self.status.get() == Status::Parked
    }

    /// Has the loop look after the channel, which every write needs. False if it is closed.
    #[inline(always)]
    pub(super) fn watch(&self) -> bool {
        self.is_watched() || self.unpark()
    }

    #[cold]
    fn unpark(&self) -> bool {
        if self.is_closed() {
            return false;
        }
        self.status.set(Status::Watched);
        self.last_positions.set(usize::MAX);
        // A signal that came meanwhile was not taken in, and the producer signals once per sleep.
        self.incoming.go_online();
        self.pool.blocks.returned.go_online();
        Channels::current().watch(self.this.upgrade().expect("`self` is alive"));
        true
    }

    /// Parks a watched channel that has had no message since the last call. It has been flushed.
    pub(super) fn park_if_idle(&self) -> bool {
        let positions = self.outgoing.pushed().wrapping_add(self.incoming.popped());
        let is_idle = self.last_positions.replace(positions) == positions
            && self.is_watched()
            && !self.has_backlog()
            && !self.pool.has_waiter.get()
            && !self.cancellations.has_events();
        let is_parked = is_idle && self.incoming.park();
        if is_parked {
            self.status.set(Status::Parked);
        }
        is_parked
    }

    /// Shows the peer what was queued, and signals it if it sleeps.
    #[inline(always)]
    pub(super) fn flush(&self, set: &Channels, reactor: &Reactor) {
        if self.cancellations.is_unpublished.get() {
            self.publish_cancellations(reactor);
        }
        self.publish(set, |doorbell| {
            self.signal(&self.doorbells[doorbell], reactor)
        });
    }

    /// Publishes messages and returned buffers. If the peer sleeps, `signal` gets the index of its doorbell.
    #[inline(always)]
    fn publish(&self, set: &Channels, signal: impl FnOnce(usize)) {
        let (messages, returns) = (&self.outgoing, &self.pool.blocks.returning);
        let for_returns = || returns.unpublished() != 0 && returns.publish();
        if messages.unpublished() != 0 && messages.publish() {
            // One signal serves both rings.
            _ = for_returns();
            set.count_doorbell();
            if messages.peer_parked() {
                core::hint::cold_path();
                return signal(1);
            }
            signal(0);
        } else if for_returns() {
            set.count_doorbell();
            // An end that waits for buffers is never parked.
            signal(0);
        }
    }

    /// This doorbell reaches a server whether or not it has parked the channel.
    #[cold]
    fn publish_cancellations(&self, reactor: &Reactor) {
        if self.cancellations.publish() {
            self.signal(&self.doorbells[1], reactor);
        }
    }

    #[inline(always)]
    fn signal(&self, doorbell: &Doorbell, reactor: &Reactor) {
        match doorbell.notification() {
            Some(notification) if !self.is_remote => reactor.hand_over_to(notification),
            Some(notification) => reactor.signal_remote(notification),
            None => doorbell.send_signal(),
        }
    }

    /// Whether the server's tasks have requests left to receive, and so will come back by themselves.
    #[inline]
    fn has_backlog(&self) -> bool {
        self.incoming.backlog() != 0
    }

    #[inline(always)]
    pub(super) fn has_events(&self) -> bool {
        (!self.has_backlog() && self.incoming.has_entries())
            || (self.pool.has_waiter.get() && self.pool.blocks.returned.has_entries())
            || self.cancellations.has_events()
    }

    /// Takes in what the peer has published. `pending` is the mask of pending vectors.
    #[inline(always)]
    pub(super) fn poll(self: &Rc<Self>, pending: usize) {
        if (pending & vectors::WATCHED.bit() != 0 || self.has_events()) && self.take_in().is_err() {
            self.close_as_corrupt();
        }
    }

    #[inline(always)]
    fn take_in(self: &Rc<Self>) -> Result<(), Corrupt> {
        // The producer signals once per sleep, so go online after any wake-up.
        self.incoming.go_online();
        if !self.pool.blocks.returned.is_online() {
            self.pool.blocks.returned.go_online();
        }
        if self.pool.has_waiter.get() {
            self.pool.collect()?;
        }
        if self.cancellations.has_events() {
            self.cancellations.wake_cancelled();
        }
        if self.has_backlog() {
            Ok(())
        } else {
            self.take_messages()
        }
    }

    #[inline(always)]
    fn take_messages(self: &Rc<Self>) -> Result<(), Corrupt> {
        if self.is_closed() {
            return Ok(());
        }
        self.take_messages_while_open()
    }

    #[inline(always)]
    fn take_messages_while_open(self: &Rc<Self>) -> Result<(), Corrupt> {
        if self.incoming.refresh()? == 0 {
            return Ok(());
        }
        match &self.role {
            Role::Client(calls) => calls.take_replies(self)?,
            Role::Server(served) => {
                wire::check_room(&self.incoming, &self.outgoing, self.capacity)?;
                served.announce(self);
            }
        }
        Ok(())
    }

    /// Asks for a signal. False if there are events already.
    #[inline(always)]
    pub(super) fn prepare_sleep(&self) -> bool {
        fn go_offline<const WORDS: usize>(ring: &Consumer<WORDS>) -> bool {
            !ring.is_online() || ring.go_offline()
        }
        (self.has_backlog() || go_offline(&self.incoming))
            && (!self.pool.has_waiter.get() || go_offline(&self.pool.blocks.returned))
    }

    /// For the thread's only channel, whose peer is on this core.
    #[inline(always)]
    pub(super) fn as_lone_peer<'a>(self: &Rc<Self>, set: &'a Channels) -> Option<Lone<'a>> {
        let [watched, parked] = &self.doorbells;
        let notifications = [watched.notification()?, parked.notification()?];
        (!self.pool.has_waiter.get() && !self.cancellations.is_unpublished.get()).then(|| Lone {
            channel: self.clone(),
            set,
            notifications,
        })
    }

    /// Closes, after taking in what the peer published before it went.
    pub fn peer_is_gone(self: &Rc<Self>) {
        match self.take_messages() {
            Ok(()) => self.close(),
            Err(Corrupt) => self.close_as_corrupt(),
        }
    }

    /// Closes, and believes none of the entries that are left.
    #[cold]
    pub(super) fn close_as_corrupt(&self) {
        while self.incoming.pop().is_some() {}
        self.close();
    }

    #[cold]
    pub fn close(&self) {
        // The set finds closed channels among those that it watches.
        if !self.watch() {
            return;
        }
        self.status.set(Status::Closed);
        let (set, reactor) = (Channels::current(), reactor::current());
        self.flush(set, reactor);
        // The signal must not outlive the slot that it goes through.
        reactor.send_hand_over();
        set.note_closed();
        self.link.close();
        self.pool.close();
        self.cancellations.wake(|_| true);
        match &self.role {
            Role::Client(calls) => calls.fail_all(),
            Role::Server(served) => served.close(),
        }
    }

    /// Has the buffer of each reply moved to the heap as it arrives, while the process has at most
    /// `limit` bytes of such copies. The client must read its replies' buffers with `into_vec`.
    pub fn copy_replies(&self, limit: usize) {
        self.calls().copy_limit.set(Some(limit));
    }

    /// The process at the other end, if this end serves it.
    pub fn client_process(&self) -> Option<u64> {
        match &self.role {
            Role::Server(served) => Some(served.caller.process),
            Role::Client(_) => None,
        }
    }

    /// Whether calls that were dropped keep new ones from the server.
    pub fn is_blocked_by_dropped_calls(&self) -> bool {
        let calls = self.calls();
        (!calls.room.is_free() || self.cancellations.words.is_paused()) && calls.abandoned() != 0
    }

    /// Whether this end waits for much more room for buffers than it has.
    #[inline(always)]
    pub fn has_many_buffers_wanted(&self) -> bool {
        self.pool.is_behind()
    }

    /// Waits until this end could have a buffer of `bytes` at once.
    pub async fn until_free(&self, bytes: usize) -> Result<()> {
        self.pool.until_free(bytes, || _ = self.watch()).await
    }

    /// How many requests the server has received and not answered.
    pub fn unanswered(&self) -> usize {
        self.incoming.popped().wrapping_sub(self.outgoing.pushed())
    }

    /// Why this end's requests, or its client's, cannot go on.
    pub(super) fn describe_if_full(&self, line: &mut dyn FnMut(fmt::Arguments)) -> bool {
        let (id, capacity) = (self.id, self.capacity);
        match &self.role {
            _ if self.is_closed() => return false,
            Role::Client(calls) if !calls.room.is_free() => line(format_args!(
                "channel {id} is full: all {capacity} requests are unanswered, and {} of them were dropped",
                calls.abandoned()
            )),
            Role::Server(served) if self.unanswered() == capacity => line(format_args!(
                "channel {id} is full: this server holds all {capacity} requests of process {}",
                served.caller.process
            )),
            _ if self.cancellations.words.is_paused() => line(format_args!(
                "channel {id} is paused: its service has no memory left for this client's calls"
            )),
            _ => return false,
        }
        true
    }

    #[inline(always)]
    pub(super) fn calls(&self) -> &Calls {
        match &self.role {
            Role::Client(calls) => calls,
            Role::Server(_) => unreachable!("a client holds the client's end"),
        }
    }

    #[inline(always)]
    pub(super) fn served(&self) -> &Served {
        match &self.role {
            Role::Server(served) => served,
            Role::Client(_) => unreachable!("a server holds the server's ends"),
        }
    }
}

/// A channel for the shorter loop. That ends before the next sleep once the channel has closed, and a
/// client's cancellations come by another vector.
pub(super) struct Lone<'a> {
    channel: Rc<Channel>,
    set: &'a Channels,
    notifications: [usize; 2],
}

impl LonePeer for Lone<'_> {
    #[inline(always)]
    fn prepare_sleep(&self) -> bool {
        let channel = &*self.channel;
        // A backlog counts as entries.
        !channel.pool.has_waiter.get() && channel.incoming.go_offline()
    }

    #[inline(always)]
    fn publish(&self) -> usize {
        let mut notification = 0;
        (self.channel).publish(self.set, |doorbell| {
            notification = self.notifications[doorbell]
        });
        notification
    }

    #[inline(always)]
    fn poll(&self) {
        if self.channel.take_messages_while_open().is_err() {
            self.channel.close_as_corrupt();
        }
    }

    #[inline(always)]
    fn go_online(&self) {
        self.channel.incoming.go_online();
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outgoing, incoming) = (&self.outgoing, &self.incoming);
        write!(
            f,
            "channel {} as {} of `{}`: {} sent, {} unpublished, {} received, more waiting: {}, online: {}, peer online: {}",
            self.id,
            if self.side() == Side::Client {
                "client"
            } else {
                "server"
            },
            self.link.server(),
            outgoing.pushed(),
            outgoing.unpublished(),
            incoming.popped(),
            incoming.has_entries(),
            incoming.is_online(),
            outgoing.peer_online(),
        )
    }
}
