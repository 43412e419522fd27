//! What an end of a channel has from the broker: its memory and its three slots.
#![allow(unsafe_code)]

use super::records::{Record, Records};
use crate::broker::{Broker, Request};
use crate::error::Result;
use crate::kernel::Kernel;
use crate::space::{Space, carve};
use core::cell::Cell;
use core::num::NonZeroU16;
use core::ops::Range;
use core::{array, ptr, slice};
use rel4_sys::PAGE_SIZE;
use rel4_sys::extension::ring::{Ring, Word};
use rel4_sys::label::Label;
use rel4_sys::protocol::broker::{HandleRequest, Id, Offer, Opened};
use rel4_sys::protocol::channel::wire::ENTRY_WORDS;
use rel4_sys::protocol::channel::{self, Layout, Side, cancellation};

/// The two doorbells, and the CNode that capabilities pass through.
const SLOTS: usize = 3;

pub type Blocks = channel::Blocks<&'static mut [u64], &'static [Cell<u16>]>;

/// The shared and the private memory of an end. It is valid until the lease is released.
pub struct Memory {
    pub messages: (Ring<'static, ENTRY_WORDS>, Ring<'static, ENTRY_WORDS>),
    pub cancellations: cancellation::Words,
    pub data: &'static [Word],
    pub blocks: Blocks,
    pub records: Records,
}

/// Room for one end. Its window and its slots serve one channel after another.
pub struct Position {
    pub index: usize,
    pub first_slot: Option<usize>,
}

/// What an end needs of its ring.
pub struct Room {
    first_slot: usize,
    window: *mut u8,
    addresses: Range<usize>,
}

/// The broker maps the peer's doorbell page after the channel.
fn mapped_bytes(layout: Layout) -> usize {
    layout.bytes() + PAGE_SIZE
}

impl Position {
    /// After an error it keeps the slots and the frames that it has got, for the next try.
    pub fn make_room(&mut self, space: &mut Space, offer: Offer) -> Result<Room> {
        let layout = Layout::new(offer.options);
        let (first_slot, window) = self.slots_and_window(space, layout)?;
        Ok(Room {
            first_slot,
            window,
            addresses: space.take_spans(mapped_bytes(layout))?,
        })
    }

    /// Makes sure that `make_room` succeeds once this position's lease has been released.
    pub fn prepare_to_replace(&mut self, space: &mut Space, lease: &Lease, offer: Offer) -> Result {
        let layout = Layout::new(offer.options);
        self.slots_and_window(space, layout)?;
        if mapped_bytes(layout) > lease.addresses.len() {
            let addresses = space.take_spans(mapped_bytes(layout))?;
            space.give_spans(addresses);
        }
        Ok(())
    }

    fn slots_and_window(&mut self, space: &mut Space, layout: Layout) -> Result<(usize, *mut u8)> {
        let private_bytes = layout.capacity * size_of::<Record>()
            + layout.bitmap_words() * size_of::<u64>()
            + layout.blocks * size_of::<u16>();
        let first_slot = match self.first_slot {
            Some(slot) => slot,
            None => *self.first_slot.insert(space.take_empty_slots(SLOTS)?),
        };
        Ok((first_slot, space.window(self.index, private_bytes)?))
    }
}

pub struct Lease {
    pub id: Id,
    pub side: Side,
    pub layout: Layout,
    broker: Broker,
    kernel: Kernel,
    first_slot: usize,
    addresses: Range<usize>,
}

/// Tells the broker that this end, which was never opened, will not be.
pub fn decline(broker: Broker, offer: Offer, side: Side) {
    let channel = offer.channel;
    // SAFETY: nothing of the channel is mapped here.
    _ = unsafe { broker.call::<()>(&Request::Release { channel, side }) };
}

impl Lease {
    /// Opens the end, or else declines it. Also returns whether the peer has closed it already.
    ///
    /// # Safety
    /// The room was made for this offer, at a position that no other lease has. The memory is not used
    /// after [`release`](Self::release).
    pub unsafe fn open(
        space: &mut Space,
        broker: Broker,
        room: Room,
        offer: Offer,
        side: Side,
    ) -> Result<(Self, Memory, bool)> {
        let layout = Layout::new(offer.options);
        let Room {
            first_slot,
            mut window,
            addresses,
        } = room;
        let (id, address, kernel) = (offer.channel, addresses.start, space.kernel);
        let lease = Self {
            id,
            side,
            layout,
            broker,
            kernel,
            first_slot,
            addresses,
        };
        let slots = array::from_fn(|index| first_slot + index);
        let request = Request::Open {
            channel: id,
            side,
            address,
            slots,
        };
        // SAFETY: the addresses were taken for this channel.
        let opened: Opened = match unsafe { broker.call(&request) } {
            Ok(opened) => opened,
            Err(error) => {
                lease.release(space);
                return Err(error);
            }
        };
        let at = |offset| ptr::with_exposed_provenance_mut::<u8>(address + offset);
        // SAFETY: the broker has mapped the layout at the address until the lease is released, and all
        // of it is used as atomics. The window is this end's alone, is page-aligned, and has room for
        // the three tables, which come in falling order of alignment.
        let memory = unsafe {
            let words = |offset, count| slice::from_raw_parts(at(offset).cast::<Word>(), count);
            let data_words = (layout.bytes() - layout.data_offset()) / size_of::<Word>();
            let records = carve(&mut window, layout.capacity, Record::new);
            let free = carve(&mut window, layout.bitmap_words(), |_| 0);
            let lent = &*carve(&mut window, layout.blocks, |_| Cell::new(0));
            let returns = layout.returns.rings(at(layout.returns_offset()));
            let cancellations = words(layout.cancellations_offset(), layout.cancellation_words());
            Memory {
                messages: layout.messages.rings(at(0)),
                cancellations: cancellation::Words::new(cancellations),
                data: words(layout.data_offset(), data_words),
                blocks: Blocks::new(layout, side, returns, free, lent),
                records: Records::new(records),
            }
        };
        Ok((lease, memory, opened.closed))
    }

    /// The peer's notification. It is signalled also where the peer has a doorbell page: a store to
    /// that faults once the peer is gone, and a C program has no monitor to resume it.
    pub fn doorbell(&self, is_parked: bool) -> usize {
        self.first_slot + usize::from(is_parked)
    }

    /// Deletes the capability that the peer has sent with the entry at this position of its ring.
    pub fn discard_capability(&self, position: usize) {
        let slot = self.layout.transit_slot(self.side.other(), position);
        let (transit, words) = (self.first_slot + 2, [slot, self.layout.transit_bits()]);
        // SAFETY: the ring never puts a capability of its own in the transit CNode.
        _ = unsafe { self.kernel.invoke(transit, Label::CNodeDelete, &[], &words) };
    }

    /// Frees a transfer that the peer has sent.
    pub fn discard_transfer(&self, ticket: NonZeroU16) {
        let (channel, side) = (self.id, self.side.other());
        _ = (self.broker).ask::<()>(&Request::Handle(HandleRequest::Discard {
            channel,
            side,
            ticket,
        }));
    }

    /// Tells the peer that this end has closed, and unmaps it.
    pub fn release(self, space: &mut Space) {
        let (channel, side) = (self.id, self.side);
        // SAFETY: the caller of `open` uses the memory no more. The slots hold only the peer's
        // notifications and the transit CNode.
        unsafe {
            _ = self.broker.call::<()>(&Request::Release { channel, side });
            (0..SLOTS).for_each(|index| space.delete(self.first_slot + index));
        }
        space.give_spans(self.addresses);
    }
}
