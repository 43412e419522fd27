//! One end of a channel: its rings, its doorbell, and its life from opening to closing.
//!
//! A channel *closes* when its owner drops it, when the broker says that the peer is gone, or when
//! the peer breaks the rules. Its memory stays mapped until the last request or buffer is dropped.
#![allow(unsafe_code)]

use super::calls::Calls;
use super::inbox::Served;
use super::layout::Layout;
use super::pool::Pool;
use super::wire::ENTRY_WORDS;
use crate::Result;
use crate::broker::link;
use crate::broker::protocol::{Id, Offer, Opened, Request, Side};
use crate::cap::{CNode, Path};
use crate::memory::{PAGE_SIZE, Region, Slots};
use crate::runtime::{self, Runtime, vectors};
use alloc::rc::Rc;
use core::cell::Cell;
use core::fmt;
use rel4_sys::ring::{Consumer, Corrupt, Producer};
use uintr_rt::Doorbell;

/// The broker's record of this end. Dropping it unmaps the channel.
pub struct Lease {
    pub channel: Id,
    pub side: Side,
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = link::call::<()>(&Request::Release {
            channel: self.channel,
            side: self.side,
        });
    }
}

pub enum Role {
    Client(Calls),
    Server(Served),
}

pub struct Channel {
    pub(super) outgoing: Producer<'static, ENTRY_WORDS>,
    pub(super) incoming: Consumer<'static, ENTRY_WORDS>,
    pub(super) role: Role,
    pub(super) pool: Pool,
    /// The address of the data region.
    pub(super) data: usize,
    pub(super) layout: Layout,
    pub(super) is_remote: bool,
    pub(super) closed: Cell<bool>,
    doorbell: Doorbell,
    vector_bit: usize,
    pub(super) lease: Lease,
    /// The peer's notification, and the transit CNode.
    slots: Slots,
    // After the lease, so that the memory is gone when its addresses are used again.
    _region: Region,
}

impl Channel {
    /// Maps the channel, and adds it to the thread's.
    pub(super) fn open(offer: Offer, side: Side, role: Role) -> Result<Rc<Self>> {
        let lease = Lease {
            channel: offer.channel,
            side,
        };
        let layout = Layout::new(offer.options);
        let (region, slots) = (
            crate::blocking(Region::new(layout.bytes() + PAGE_SIZE, 0))?,
            Slots::new(2)?,
        );
        let (address, first_slot) = (region.start(), slots.range().start);
        let opened: Opened = match link::call(&Request::Open {
            channel: offer.channel,
            side,
            address,
            first_slot,
        }) {
            Ok(opened) => opened,
            Err(error) => {
                // Before the region: part of the channel may be mapped.
                drop(lease);
                return Err(error);
            }
        };

        // SAFETY: the broker has mapped the layout here, until `lease` goes with the rings.
        let (messages, returns) = unsafe {
            (
                layout.messages.rings(address as *mut u8),
                layout
                    .returns
                    .rings((address + layout.returns_offset()) as *mut u8),
            )
        };
        let ((outgoing, incoming), (returning, returned)) = match side {
            Side::Client => (messages, returns),
            Side::Server => ((messages.1, messages.0), (returns.1, returns.0)),
        };
        let vector = vectors::of_channel(offer.channel);
        let mut doorbell = Doorbell::new(first_slot, vector);
        if opened.has_doorbell_page {
            // SAFETY: the page is the last of `region`, which lives as long as the doorbell.
            doorbell = unsafe { doorbell.with_page(address + layout.bytes()) };
        }
        let incoming = incoming.consumer();
        // The peer may have rung already, when this thread did not know the vector.
        incoming.go_online();
        let own_blocks = side as usize * layout.blocks;
        let channel = Rc::new(Self {
            outgoing: outgoing.producer(),
            incoming,
            role,
            pool: Pool::new(
                own_blocks..own_blocks + layout.blocks,
                returning.producer(),
                returned.consumer(),
            ),
            data: address + layout.data_offset(),
            layout,
            is_remote: opened.peer_is_remote,
            closed: Cell::new(false),
            doorbell,
            vector_bit: vector.bit(),
            lease,
            slots,
            _region: region,
        });
        runtime::current().channels.add(channel.clone());
        if opened.closed {
            channel.peer_is_gone();
        }
        Ok(channel)
    }

    /// The transit slot for the entry at this position of the outgoing ring, or of the incoming one.
    pub(super) fn transit_slot(&self, outgoing: bool, position: usize) -> Path {
        let ring = usize::from(outgoing == (self.lease.side == Side::Server));
        let index = ring * self.layout.capacity + position % self.layout.capacity;
        CNode(self.slots.range().start + 1).slot(index, self.layout.transit_bits() as u8)
    }

    /// Shows the peer what was queued, and rings it if it sleeps.
    #[inline]
    pub(super) fn flush(&self, runtime: &Runtime) {
        let (messages, returns) = (&self.outgoing, &self.pool.returning);
        if (messages.unpublished() != 0 && messages.publish())
            | (returns.unpublished() != 0 && returns.publish())
        {
            runtime.channels.count_doorbell();
            match self.doorbell.signal() {
                Some(notification) if !self.is_remote => runtime.hand_over_to(notification),
                _ => self.doorbell.ring(),
            }
        }
    }

    /// Whether the server's tasks have requests left to receive, and so will come back by themselves.
    #[inline]
    fn has_backlog(&self) -> bool {
        self.incoming.backlog() != 0
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        (!self.has_backlog() && self.incoming.has_entries())
            || (self.pool.has_waiter.get() && self.pool.returned.has_entries())
    }

    /// Takes in what the peer has published. `rung` are the thread's vectors that have been.
    #[inline]
    pub(super) fn poll(self: &Rc<Self>, rung: usize) {
        if (rung & self.vector_bit != 0 || self.has_news()) && self.take_in().is_err() {
            self.close_as_corrupt();
        }
    }

    #[inline]
    fn take_in(self: &Rc<Self>) -> Result<(), Corrupt> {
        // A nap is rung once, so even a doorbell that brings nothing must end it.
        self.incoming.go_online();
        if !self.pool.returned.is_online() {
            self.pool.returned.go_online();
        }
        if self.pool.has_waiter.get() {
            self.pool.collect()?;
        }
        if self.has_backlog() {
            Ok(())
        } else {
            self.take_messages()
        }
    }

    #[inline(always)]
    fn take_messages(self: &Rc<Self>) -> Result<(), Corrupt> {
        if self.closed.get() || self.incoming.refresh()? == 0 {
            return Ok(());
        }
        match &self.role {
            Role::Client(calls) => calls.take_replies(self)?,
            Role::Server(served) => {
                // A client that sends more than it has room for would overrun its own replies.
                let seen = self.incoming.popped().wrapping_add(self.incoming.backlog());
                if seen.wrapping_sub(self.outgoing.pushed()) > self.layout.capacity {
                    return Err(Corrupt);
                }
                served.announce(self);
            }
        }
        Ok(())
    }

    /// Asks for a doorbell. False if there is news already.
    #[inline(always)]
    pub(super) fn prepare_sleep(&self) -> bool {
        fn nap<const WORDS: usize>(ring: &Consumer<WORDS>) -> bool {
            !ring.is_online() || ring.go_offline()
        }
        (self.has_backlog() || nap(&self.incoming))
            && (!self.pool.has_waiter.get() || nap(&self.pool.returned))
    }

    /// Closes, after taking in what the peer published before it went.
    pub(super) fn peer_is_gone(self: &Rc<Self>) {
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
    pub(super) fn close(&self) {
        if self.closed.replace(true) {
            return;
        }
        let runtime = runtime::current();
        self.flush(runtime);
        // The signal must not outlive the slot that it goes through.
        runtime.send_hand_over();
        runtime.channels.note_closed();
        _ = link::call::<()>(&Request::Close {
            channel: self.lease.channel,
            side: self.lease.side,
        });
        self.pool.close();
        match &self.role {
            Role::Client(calls) => calls.fail_all(),
            Role::Server(served) => served.close(),
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outgoing, incoming) = (&self.outgoing, &self.incoming);
        write!(
            f,
            "channel {} as {}: {} sent, {} unpublished, {} received, more waiting: {}, online: {}, peer online: {}",
            self.lease.channel,
            if self.lease.side == Side::Client {
                "client"
            } else {
                "server"
            },
            outgoing.pushed(),
            outgoing.unpublished(),
            incoming.popped(),
            incoming.has_entries(),
            incoming.is_online(),
            outgoing.peer_online(),
        )
    }
}
