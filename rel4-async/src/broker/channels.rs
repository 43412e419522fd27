//! The memory of channels, which is the broker's until both ends have let go.
#![allow(unsafe_code)]

use super::accounts::Item;
use super::handles::{Permit, Right, Transfers};
use super::listeners::Listener;
use super::{Broker, Reply};
use crate::cap::{CNode, Capability, Frame, Rights};
use crate::channel::{Layout, Settings, Side};
use crate::memory::{self, Frames, Owned, SharedFrames, Typed};
use crate::protocol::handle::is_generated;
use crate::protocol::{Event, Id, Offer, Opened, Refusal};
use crate::reactor::vectors;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use rel4_sys::object::SLOT_BITS;
use rel4_sys::protocol::broker::caller;

pub struct Channel {
    /// The client, and what it is charged.
    charge: (u64, Item),
    listener: Id,
    ends: [Option<End>; 2],
    closed: bool,
    bytes: usize,
    frames: Frames,
    /// Capabilities in transit.
    transit: Owned<CNode>,
    transfers: [Transfers; 2],
    /// Keeps a listener without a name of its own in use.
    permit: Option<Rc<Permit>>,
}

struct End {
    process: u64,
    thread: Id,
    /// What is mapped for this end: the frames, and the peer's doorbell.
    mapped: Option<SharedFrames>,
    doorbell: Option<Typed<Frame>>,
}

impl Broker {
    pub(super) async fn connect(
        &mut self,
        process: u64,
        thread: Id,
        name: &str,
        protocol: u64,
    ) -> Reply<Option<Offer>> {
        self.thread(process, thread)?;
        if !self.may_use(process, name) {
            return Err(Refusal::Denied);
        }
        let Some(server) = self.listener(name) else {
            if is_generated(name) {
                return Err(Refusal::Disconnected);
            }
            self.thread(process, thread)?.awaits_listener = true;
            return Ok(None);
        };
        if Settings::of(server.options).protocol != protocol {
            return Err(Refusal::VersionMismatch);
        }
        let layout = Layout::new(server.options);
        let item = Item::Channel {
            shared: layout.bytes(),
            transit: 1 << (layout.transit_bits() + SLOT_BITS),
        };
        self.accounts.check(process, item)?;
        let end = |process, thread| {
            Some(End {
                process,
                thread,
                mapped: None,
                doorbell: None,
            })
        };
        let channel = Channel {
            charge: (process, item),
            listener: server.id,
            ends: [end(process, thread), end(server.process, server.thread)],
            closed: false,
            bytes: layout.bytes(),
            frames: Frames::scattered(layout.pages()).await?,
            transit: memory::allocate_cnode(layout.transit_bits()).await?,
            transfers: [process; 2].map(Transfers::new),
            permit: server.permit.as_ref().and_then(Weak::upgrade),
        };
        let offer = Offer {
            channel: self.new_id(),
            options: server.options,
        };
        self.accounts.charge(process, item);
        self.channels.insert(offer.channel, channel);
        let caller = caller(process, self.processes[&process].badge(), offer.channel);
        (self.thread(process, thread)?.ends).insert((offer.channel, Side::Client));
        let server_thread = self.thread(server.process, server.thread)?;
        server_thread.ends.insert((offer.channel, Side::Server));
        server_thread.tell(Event::Client {
            listener: server.id,
            offer,
            caller,
        });
        Ok(Some(offer))
    }

    pub(super) fn check_end(&self, process: u64, channel: Id, side: Side) -> Reply<()> {
        let end = self
            .channels
            .get(&channel)
            .and_then(|channel| channel.ends[side as usize].as_ref());
        end.filter(|end| end.process == process)
            .map(drop)
            .ok_or(Refusal::Invalid)
    }

    pub(super) async fn open(
        &mut self,
        process: u64,
        id: Id,
        side: Side,
        address: usize,
        [watched, parked, transit]: [usize; 3],
    ) -> Reply<Opened> {
        self.check_end(process, id, side)?;
        let owner = &self.processes[&process];
        let channel = self.channels.get_mut(&id).ok_or(Refusal::Invalid)?;
        let peer = channel.ends[side.other() as usize]
            .as_ref()
            .and_then(|peer| self.threads.get(&peer.thread));
        let end = channel.ends[side as usize]
            .as_mut()
            .filter(|end| end.mapped.is_none())
            .ok_or(Refusal::Invalid)?;
        let peer_is_remote = peer.is_some_and(|peer| peer.core != self.threads[&end.thread].core);

        // SAFETY: both ends reach a channel's memory only by atomics and raw copies.
        end.mapped = Some(
            unsafe {
                channel
                    .frames
                    .share(owner.vspace, address, Rights::READ_WRITE)
            }
            .await?,
        );
        (owner
            .slot(transit)
            .cnode_copy(channel.transit.path(), Rights::all()))
        .await?;

        // These capabilities came from the peer, which can revoke them. Then it is not signalled.
        if let Some(peer) = peer {
            let doorbells = [
                (watched, vectors::WATCHED),
                (parked, vectors::of_parked_channel(id)),
            ];
            for (slot, vector) in doorbells {
                let source = peer.notification.path();
                _ = (owner
                    .slot(slot)
                    .cnode_mint(source, Rights::WRITE, vector.bit()))
                .await;
            }
            let page = address.wrapping_add(channel.bytes);
            if let Some(doorbell) = peer.doorbell.as_ref().filter(|_| peer_is_remote)
                && let Ok(copy) = Typed::copy(**doorbell, Rights::READ_WRITE).await
                && (copy.page_map(owner.vspace, page, Rights::READ_WRITE).await).is_ok()
            {
                end.doorbell = Some(copy);
            }
        }
        Ok(Opened {
            closed: channel.closed,
            peer_is_remote,
            has_doorbell_page: end.doorbell.is_some(),
        })
    }

    pub(super) fn close(&mut self, id: Id, side: Side) {
        let Some(channel) = self.channels.get_mut(&id).filter(|channel| !channel.closed) else {
            return;
        };
        channel.closed = true;
        let side = side.other();
        if let Some(thread) = channel.ends[side as usize]
            .as_ref()
            .and_then(|peer| self.threads.get_mut(&peer.thread))
        {
            thread.tell(Event::Closed { channel: id, side });
        }
    }

    pub(super) fn open_channels_of(&self, listener: &Listener) -> impl Iterator<Item = Id> {
        let thread = self.threads.get(&listener.thread);
        let ends = thread.into_iter().flat_map(|thread| &thread.ends);
        ends.filter_map(|&(id, side)| {
            let channel = &self.channels[&id];
            (side == Side::Server && channel.listener == listener.id && !channel.closed)
                .then_some(id)
        })
    }

    pub(super) fn close_channels_of(&mut self, listener: &Listener) {
        for id in Vec::from_iter(self.open_channels_of(listener)) {
            self.close(id, Side::Server);
        }
    }

    pub(super) fn transfers(&mut self, id: Id, sender: Side) -> Reply<&mut Transfers> {
        let channel = self.channels.get_mut(&id).ok_or(Refusal::Invalid)?;
        Ok(&mut channel.transfers[sender as usize])
    }

    pub(super) fn is_closed(&mut self, process: u64, id: Id, side: Side) -> Reply<bool> {
        self.check_end(process, id, side)?;
        if let Some(peer) = &self.channels[&id].ends[side.other() as usize] {
            self.read_page(peer.thread);
        }
        Ok(self.channels[&id].closed)
    }

    pub(super) fn release(&mut self, id: Id, side: Side) {
        self.close(id, side);
        let Some(channel) = self.channels.get_mut(&id) else {
            return;
        };
        if let Some(thread) = channel.ends[side as usize]
            .take()
            .and_then(|end| self.threads.get_mut(&end.thread))
        {
            thread.forget_end(id, side);
        }
        // What was sent to this end can no longer be taken.
        let unclaimed = channel.transfers[side.other() as usize].take_all();
        let is_last = channel.ends.iter().all(Option::is_none);
        self.free_transfers(unclaimed);
        if is_last && let Some(channel) = self.channels.remove(&id) {
            self.accounts.refund(channel.charge.0, channel.charge.1);
            channel
                .transfers
                .into_iter()
                .for_each(|transfers| self.free_transfers(transfers));
            (channel.permit.into_iter())
                .for_each(|permit| self.release_right(Right::Server(permit)));
        }
    }
}
