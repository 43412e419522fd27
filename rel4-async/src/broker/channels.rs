//! Listeners, and the memory of channels, which is the broker's until both ends have let go.

use super::protocol::{Event, Id, MAX_NAME, Offer, Opened, Refusal, Side};
use super::{Broker, ROOT, Reply};
use crate::Resource;
use crate::cap::{CNode, Capability, Frame, Rights, VmAttributes};
use crate::ipc::{Caller, Layout, Options};
use crate::memory::{self, Frames, Owned, PAGE_SIZE, Slots};
use crate::runtime::vectors;
use crate::syscall::{Batch, Invocation};
use alloc::vec::Vec;
use core::pin::pin;
use rel4_sys::label::Label;

/// For each process. A channel counts against its client until both ends have let go.
const MAX_CHANNELS: usize = 256;
/// The memory of all the channels that count against one child.
const MAX_CHANNEL_BYTES: usize = 64 << 20;
/// What channels leave to the root, so that no child can keep its heap from growing.
const RESERVED_PAGES: usize = 512;
const MAX_NAMES: usize = 64;

pub struct Listener {
    id: Id,
    process: u64,
    pub thread: Id,
    options: Options,
}

pub struct Channel {
    client_process: u64,
    ends: [Option<End>; 2],
    closed: bool,
    pages: usize,
    frames: Frames,
    /// Capabilities in transit.
    transit: Owned<CNode>,
}

struct End {
    process: u64,
    thread: Id,
    /// The copies of the frames that are mapped for this end, then that of the peer's doorbell.
    mapped: Option<Slots>,
}

fn other(side: Side) -> Side {
    match side {
        Side::Client => Side::Server,
        Side::Server => Side::Client,
    }
}

fn check_reserve(pages: usize, slots: usize) -> Reply<()> {
    let left = memory::usage();
    if left.free_memory / PAGE_SIZE < pages + RESERVED_PAGES {
        return Err(Refusal::OutOf(Resource::Memory));
    }
    if left.free_slots < slots + RESERVED_PAGES {
        return Err(Refusal::OutOf(Resource::Slots));
    }
    Ok(())
}

impl Broker {
    pub(super) fn listen(
        &mut self,
        process: u64,
        thread: Id,
        name: &str,
        options: Options,
    ) -> Reply<Id> {
        self.thread(process, thread)?;
        options.check()?;
        if name.len() > MAX_NAME
            || !self.processes[&process].may(|permissions| &permissions.serves, name)
        {
            return Err(Refusal::Denied);
        }
        if self.listeners.contains_key(name) {
            return Err(Refusal::NameInUse);
        }
        if self
            .listeners
            .values()
            .filter(|listener| listener.process == process)
            .count()
            == MAX_NAMES
        {
            return Err(Refusal::OutOf(Resource::Names));
        }
        let id = self.new_id();
        self.listeners.insert(
            name.into(),
            Listener {
                id,
                process,
                thread,
                options,
            },
        );
        for thread in self.threads.values_mut() {
            if core::mem::take(&mut thread.awaits_listener) {
                thread.ring();
            }
        }
        Ok(id)
    }

    pub(super) fn unlisten(&mut self, process: u64, id: Id) {
        self.listeners
            .retain(|_, listener| (listener.id, listener.process) != (id, process));
    }

    pub(super) async fn connect(
        &mut self,
        process: u64,
        thread: Id,
        name: &str,
        protocol: u64,
    ) -> Reply<Option<Offer>> {
        self.thread(process, thread)?;
        if !self.processes[&process].may(|permissions| &permissions.uses, name) {
            return Err(Refusal::Denied);
        }
        let Some(&Listener {
            id: listener,
            process: server,
            thread: server_thread,
            options,
        }) = self.listeners.get(name)
        else {
            self.thread(process, thread)?.awaits_listener = true;
            return Ok(None);
        };
        if options.protocol != protocol {
            return Err(Refusal::VersionMismatch);
        }
        let layout = Layout::new(options);
        self.check_quota(process, layout)?;
        let end = |process, thread| {
            Some(End {
                process,
                thread,
                mapped: None,
            })
        };
        let channel = Channel {
            client_process: process,
            ends: [end(process, thread), end(server, server_thread)],
            closed: false,
            pages: layout.pages(),
            frames: Frames::new(layout.pages()).await?,
            transit: memory::allocate_cnode(layout.transit_bits()).await?,
        };
        let offer = Offer {
            channel: self.new_id(),
            options,
        };
        self.channels.insert(offer.channel, channel);
        let caller = Caller {
            process,
            badge: self.processes[&process].badge(),
            connection: offer.channel,
        };
        self.thread(server, server_thread)?.tell(Event::Client {
            listener,
            offer,
            caller,
        });
        Ok(Some(offer))
    }

    fn check_quota(&self, client: u64, layout: Layout) -> Reply<()> {
        let its = || {
            self.channels
                .values()
                .filter(|channel| channel.client_process == client)
        };
        let bytes = layout.bytes()
            + its()
                .map(|channel| channel.pages * PAGE_SIZE)
                .sum::<usize>();
        if its().count() == MAX_CHANNELS || (client != ROOT && bytes > MAX_CHANNEL_BYTES) {
            return Err(Refusal::OutOf(Resource::Channels));
        }
        // The frames, and a copy of them for each end.
        check_reserve(layout.pages(), 3 * layout.pages())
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
        first_slot: usize,
    ) -> Reply<Opened> {
        self.check_end(process, id, side)?;
        let (owner, channel) = (
            &self.processes[&process],
            self.channels.get_mut(&id).ok_or(Refusal::Invalid)?,
        );
        let peer = channel.ends[other(side) as usize]
            .as_ref()
            .and_then(|peer| self.threads.get(&peer.thread));
        let end = channel.ends[side as usize]
            .as_mut()
            .filter(|end| end.mapped.is_none())
            .ok_or(Refusal::Invalid)?;
        let peer_is_remote = peer.is_some_and(|peer| peer.core != self.threads[&end.thread].core);

        let pages = channel.pages;
        check_reserve(0, pages)?;
        let copies = end.mapped.insert(Slots::new(pages + 1)?).range();
        let place = |page: usize| {
            (
                Frame(copies.start + page),
                address.wrapping_add(page * PAGE_SIZE),
            )
        };
        let batch = pin!(Batch::new());
        for (page, frame) in channel.frames.iter().enumerate() {
            let ((copy, address), source) = (place(page), frame.path());
            let words = [
                copy.0,
                source.depth,
                source.index,
                source.depth,
                Rights::READ_WRITE.bits(),
            ];
            batch.as_ref().submit(Invocation {
                cptr: source.root.0,
                label: Label::CNodeCopy,
                caps: [source.root.0],
                words,
            });
            Frames::map_one(
                batch.as_ref(),
                copy,
                owner.vspace,
                address,
                Rights::READ_WRITE,
                VmAttributes::EXECUTE_NEVER,
            );
        }
        batch.into_ref().finish().await?;
        owner
            .slot(first_slot.wrapping_add(1))
            .cnode_copy(channel.transit.path(), Rights::all())
            .await?;

        // These capabilities came from the peer, which can revoke them. Then it is not rung.
        let mut has_doorbell_page = false;
        if let Some(peer) = peer {
            _ = owner
                .slot(first_slot)
                .cnode_mint(
                    peer.notification.path(),
                    Rights::WRITE,
                    vectors::of_channel(id).bit(),
                )
                .await;
            if let Some(doorbell) = peer.doorbell.as_ref().filter(|_| peer_is_remote) {
                let (copy, address) = place(pages);
                has_doorbell_page = copy
                    .path()
                    .cnode_copy(doorbell.path(), Rights::READ_WRITE)
                    .await
                    .is_ok()
                    && copy
                        .page_map(owner.vspace, address, Rights::READ_WRITE)
                        .await
                        .is_ok();
            }
        }
        Ok(Opened {
            closed: channel.closed,
            peer_is_remote,
            has_doorbell_page,
        })
    }

    pub(super) fn close(&mut self, id: Id, side: Side) {
        let Some(channel) = self.channels.get_mut(&id).filter(|channel| !channel.closed) else {
            return;
        };
        channel.closed = true;
        let side = other(side);
        if let Some(thread) = channel.ends[side as usize]
            .as_ref()
            .and_then(|peer| self.threads.get_mut(&peer.thread))
        {
            thread.tell(Event::Closed { channel: id, side });
        }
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
            // Or a process that never reads its events could pile them up.
            thread.events.retain(|event| match *event {
                Event::Client { offer, .. } => (offer.channel, Side::Server) != (id, side),
                Event::Closed {
                    channel,
                    side: closed,
                } => (channel, closed) != (id, side),
            });
        }
        if channel.ends.iter().all(Option::is_none) {
            self.channels.remove(&id);
        }
    }

    pub(super) fn release_all_of(&mut self, thread: Id) {
        let ends = self.channels.iter().flat_map(|(&id, channel)| {
            let is_its = move |&side: &Side| {
                channel.ends[side as usize]
                    .as_ref()
                    .is_some_and(|end| end.thread == thread)
            };
            [Side::Client, Side::Server]
                .into_iter()
                .filter(is_its)
                .map(move |side| (id, side))
        });
        for (id, side) in Vec::from_iter(ends) {
            self.release(id, side);
        }
    }
}
