//! Opening an end of a channel that the broker has made, and giving it back.
#![allow(unsafe_code)]

use super::Mailbox;
use super::names::{self, Listener};
use super::sender_entries::SenderEntries;
use crate::Result;
use crate::base::facts;
use crate::cap::{CNode, Capability, Path};
use crate::channel::{Caller, Calls, Channel, Layout, Link, Memory, Role, Served, Side};
use crate::memory::{PAGE_SIZE, Region, Slot, reserve_heap};
use crate::protocol::{HandleRequest, Id, Offer, Opened, Request};
use crate::reactor::vectors;
use crate::syscall::blocking;
use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::RefCell;
use core::num::NonZeroU16;
use uintr_rt::Doorbell;

/// A server takes no client that would leave it less heap than this. The records of one end take
/// up to 36 KiB of it.
const SERVER_RESERVE: usize = 128 << 10;

/// The broker's record of one end. Dropping it has the broker unmap the channel.
pub struct Lease {
    channel: Id,
    side: Side,
    layout: Layout,
    place: Option<Place>,
    /// Where the two doorbells are in the thread's sender table.
    entries: [Option<u8>; 2],
    /// The server's name, for the report of a stall.
    server: Rc<str>,
}

/// Where the broker puts an end.
struct Place {
    region: Region,
    /// The two doorbells, and the CNode that capabilities pass through.
    slots: [Slot; 3],
}

impl Lease {
    pub fn new(offer: Offer, side: Side, server: Rc<str>) -> Self {
        Self {
            channel: offer.channel,
            side,
            layout: Layout::new(offer.options),
            place: None,
            entries: [None; 2],
            server,
        }
    }

    /// Finds a place for the channel, and returns the request that opens it there.
    fn open_request(&mut self) -> Result<Request<'static>> {
        let place = self.place.insert(Place {
            region: blocking(Region::new(self.layout.bytes() + PAGE_SIZE, 0))?,
            slots: [Slot::private()?, Slot::private()?, Slot::private()?],
        });
        Ok(Request::Open {
            channel: self.channel,
            side: self.side,
            address: place.region.start(),
            slots: place.slots.each_ref().map(Slot::cptr),
        })
    }

    fn place(&self) -> &Place {
        self.place.as_ref().expect("an open channel has a place")
    }

    /// Makes the end that the broker has opened. It must be known before the next event is handled,
    /// which may say that it has closed.
    fn into_channel(mut self, opened: Opened, role: Role) -> Rc<Channel> {
        let backend = facts::offered_backend();
        if let Some(table) = sender_entries().filter(|_| opened.has_doorbell_page) {
            self.entries = [0, 1].map(|index| table.add(self.place().slots[index].get()?));
        }
        let (Place { region, slots }, id, layout) = (self.place(), self.channel, self.layout);
        let at = |offset| (region.start() + offset) as *mut u8;
        let doorbell = |index: usize, vector| {
            let plain = Doorbell::new(slots[index].cptr(), vector);
            // SAFETY: the page is the last of the region, which the lease keeps for the doorbell.
            let import = || unsafe { plain.import(backend, region.start() + layout.bytes()) };
            match self.entries[index] {
                Some(entry) => import().through(entry),
                None if opened.has_doorbell_page && !backend.uses_sender_table() => import(),
                None => plain,
            }
        };
        // SAFETY: the broker has mapped the layout in the region, until the lease is dropped. Its words
        // are atomics, for which any content is valid.
        let channel = unsafe {
            let memory = Memory {
                layout,
                messages: layout.messages.rings(at(0)),
                returns: layout.returns.rings(at(layout.returns_offset())),
                cancellations: core::slice::from_raw_parts(
                    at(layout.cancellations_offset()).cast(),
                    layout.cancellation_words(),
                ),
                data: at(layout.data_offset()),
                doorbells: [
                    doorbell(0, vectors::WATCHED),
                    doorbell(1, vectors::of_parked_channel(id)),
                ],
                peer_is_remote: opened.peer_is_remote,
            };
            Channel::open(id, role, memory, Box::new(self))
        };
        if opened.closed {
            channel.peer_is_gone();
        }
        channel
    }

    /// The transit slot for the entry at this position of the ring that `sender` writes.
    fn transit_slot(&self, sender: Side, position: usize) -> Path {
        let index = self.layout.transit_slot(sender, position);
        // SAFETY: the broker has put the transit CNode there, in which the SDK keeps nothing of its own.
        unsafe {
            let transit = CNode::from_cptr(self.place().slots[2].cptr());
            Path::new(transit, index, self.layout.transit_bits() as u8)
        }
    }
}

impl Link for Lease {
    fn server(&self) -> &str {
        names::readable(&self.server)
    }

    fn close(&self) {
        let (channel, side) = (self.channel, self.side);
        if let Some(mailbox) = Mailbox::current() {
            mailbox.post::<()>(&Request::Close { channel, side }, drop);
        }
    }

    fn discard(&self, side: Side, ticket: NonZeroU16) {
        let channel = self.channel;
        if let Some(mailbox) = Mailbox::current() {
            mailbox.post::<()>(
                &Request::Handle(HandleRequest::Discard {
                    channel,
                    side,
                    ticket,
                }),
                drop,
            );
        }
    }

    fn send_capability(&self, position: usize, capability: &Slot) -> Result<()> {
        let transit = self.transit_slot(self.side, position);
        // SAFETY: the transit slot holds at most what the peer left there, and the message owns the
        // slot that is moved.
        unsafe {
            transit.cnode_delete_blocking()?;
            transit.cnode_move_blocking(capability.path())
        }
    }

    fn receive_capability(&self, position: usize) -> Option<Slot> {
        let (slot, transit) = (
            Slot::new().ok()?,
            self.transit_slot(self.side.other(), position),
        );
        // SAFETY: the SDK keeps nothing of its own in the transit CNode. If the capability has been
        // revoked on the way, the slot stays empty, as it would a moment later.
        _ = unsafe { slot.path().cnode_move_blocking(transit) };
        Some(slot)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (channel, side, place) = (self.channel, self.side, self.place.take());
        if let Some(table) = sender_entries() {
            (self.entries.into_iter().flatten()).for_each(|entry| table.remove(entry));
        }
        // Without a mailbox the thread has ended, and the broker has released all its channels.
        if let Some(mailbox) = Mailbox::current() {
            // The addresses are used again only once the memory is gone.
            mailbox.post::<()>(&Request::Release { channel, side }, move |_| drop(place));
        }
    }
}

fn sender_entries() -> Option<&'static SenderEntries> {
    Mailbox::current()?.sender_entries.as_deref()
}

/// A client's end, which closes when this is dropped.
pub struct ClientEnd(pub RefCell<Rc<Channel>>);

impl Drop for ClientEnd {
    fn drop(&mut self) {
        self.0.get_mut().close();
    }
}

pub async fn open_client(mailbox: &Mailbox, mut lease: Lease) -> Result<ClientEnd> {
    let request = lease.open_request()?;
    let open = move |opened: Result<Opened>| {
        let role = Role::Client(Calls::new(lease.layout.capacity));
        Ok(ClientEnd(RefCell::new(lease.into_channel(opened?, role))))
    };
    mailbox.call(&request, open).await
}

/// Opens a server's end. A client that cannot be let in finds its channel closed.
pub fn accept(mailbox: &Mailbox, listener: Listener, offer: Offer, caller: Caller) {
    let Listener { inbox, name } = listener;
    let mut lease = Lease::new(offer, Side::Server, name);
    let has_room = reserve_heap(SERVER_RESERVE).map(drop);
    let request = match has_room.and_then(|()| lease.open_request()) {
        Ok(request) => request,
        Err(error) => return names::warn_of_refusal(&error),
    };
    mailbox.post(&request, move |opened| match opened {
        Ok(opened) if inbox.strong_count() != 0 => {
            lease.into_channel(opened, Role::Server(Served::new(inbox, caller)));
        }
        Ok(_) => {}
        Err(error) => names::warn_of_refusal(&error),
    });
}
