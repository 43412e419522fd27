//! Shared memory and the right to connect, as processes hold them and pass them on.
//!
//! The frames of shared memory are the broker's, so no holder can take them from another. They are
//! charged to their creator until the last holder lets go. Each right is charged to its holder. On
//! its way through a channel it is charged to the client, who could otherwise use up a server's handles
//! by taking none.
#![allow(unsafe_code)]

use super::accounts::{Item as Charge, PREPAID_MAPPINGS};
use super::{Broker, Reply, done, encode};
use crate::cap::Rights;
use crate::channel::{Options, Side};
use crate::ipc::handle;
use crate::memory::{Frames, PAGE_SIZE, SharedFrames, Slot};
use crate::protocol::handle::{Item, MAX_TRANSFER, Source};
use crate::protocol::{HandleRequest, Id, MAX_NAME, MemoryGrant, ROOT, Refusal, Words};
use crate::{Error, Resource};
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::num::NonZeroU16;
use slab::Slab;

pub struct Memory {
    frames: Frames,
    bytes: usize,
    creator: u64,
    /// How many more mappings the creator has paid for.
    prepaid: Cell<usize>,
}

impl Memory {
    fn mapping_charge(&self, is_prepaid: bool) -> Charge {
        match is_prepaid {
            true => HANDLE,
            false => Charge::Handle {
                slots: self.bytes / PAGE_SIZE,
            },
        }
    }
}

/// The right to connect to this name.
pub struct Permit(pub String);

pub enum Right {
    Memory {
        memory: Rc<Memory>,
        is_writable: bool,
    },
    Mapping {
        copies: SharedFrames,
        memory: Rc<Memory>,
        is_prepaid: bool,
    },
    Server(Rc<Permit>),
    /// Only in a transfer.
    Capability(Slot),
}

impl Right {
    fn copy(&self, may_write: bool) -> Option<Self> {
        match self {
            Self::Memory {
                memory,
                is_writable,
            } => Some(Self::Memory {
                memory: memory.clone(),
                is_writable: *is_writable && may_write,
            }),
            Self::Server(permit) => Some(Self::Server(permit.clone())),
            Self::Mapping { .. } | Self::Capability(_) => None,
        }
    }

    fn charge(&self) -> Charge {
        match self {
            Self::Mapping {
                memory, is_prepaid, ..
            } => memory.mapping_charge(*is_prepaid),
            _ => HANDLE,
        }
    }
}

const HANDLE: Charge = Charge::Handle { slots: 1 };

/// How many of a client's handles the server can use up through one channel.
const MAX_FROM_SERVER: usize = 1024;

/// The transfers that one end of a channel has made, by their tickets less one.
pub struct Transfers {
    client: u64,
    /// The rights in the lists. An empty list counts as one.
    charged: usize,
    lists: Slab<VecDeque<Right>>,
}

impl Transfers {
    pub fn new(client: u64) -> Self {
        Self {
            client,
            charged: 0,
            lists: Slab::new(),
        }
    }

    pub fn take_all(&mut self) -> Self {
        core::mem::replace(self, Self::new(self.client))
    }
}

fn key(ticket: NonZeroU16) -> usize {
    usize::from(ticket.get() - 1)
}

impl Broker {
    pub(super) async fn handle_rights(
        &mut self,
        process: u64,
        request: HandleRequest<'_>,
    ) -> Words {
        match request {
            HandleRequest::CreateMemory { bytes } => {
                encode(self.create_memory(process, bytes).await)
            }
            HandleRequest::Map {
                memory,
                address,
                is_writable,
            } => encode(self.map_memory(process, memory, address, is_writable).await),
            HandleRequest::Listen { thread, options } => {
                encode(self.listen_for_handle(process, thread, options))
            }
            HandleRequest::Granted { name } => encode(self.granted_memory(process, name)),
            HandleRequest::Drop { handle } => done(|| self.drop_handle(process, handle)),
            HandleRequest::Put {
                channel,
                side,
                ticket,
                source,
            } => encode(self.put(process, channel, side, ticket, source).await),
            HandleRequest::Take {
                channel,
                side,
                ticket,
                slot,
            } => encode(self.take(process, channel, side, ticket, slot).await),
            HandleRequest::Discard {
                channel,
                side,
                ticket,
            } => encode(self.discard(process, channel, side, ticket)),
        }
    }

    /// The caller has checked the charge.
    fn add_handle(&mut self, process: u64, right: Right) -> Id {
        let id = self.new_id();
        self.accounts.charge(process, right.charge());
        self.handles.insert((process, id), right);
        id
    }

    fn drop_handle(&mut self, process: u64, id: Id) {
        if let Some(right) = self.handles.remove(&(process, id)) {
            self.free(process, right);
        }
    }

    fn handles_of(&self, process: u64) -> impl Iterator<Item = (Id, &Right)> {
        let own = self.handles.range((process, 0)..=(process, Id::MAX));
        own.map(|(&(_, id), right)| (id, right))
    }

    /// For a process that ends, while its address space is still there.
    pub(super) fn drop_handles(&mut self, process: u64) {
        let first = |broker: &Self| Some(broker.handles_of(process).next()?.0);
        while let Some(id) = first(self) {
            self.drop_handle(process, id);
        }
        for (_, right) in self.granted_memory.remove(&process).into_iter().flatten() {
            self.release_right(right);
        }
    }

    fn free(&mut self, payer: u64, right: Right) {
        self.accounts.refund(payer, right.charge());
        self.release_right(right);
    }

    /// Drops a right. If it was the last to some memory or listener, that goes too.
    pub(super) fn release_right(&mut self, right: Right) {
        let memory = match right {
            Right::Memory { memory, .. } => memory,
            Right::Mapping {
                copies,
                memory,
                is_prepaid,
            } => {
                drop(copies);
                memory.prepaid.update(|left| left + usize::from(is_prepaid));
                memory
            }
            Right::Server(permit) => {
                return Rc::into_inner(permit)
                    .into_iter()
                    .for_each(|Permit(name)| self.note_unused(&name));
            }
            Right::Capability(_) => return,
        };
        if let Some(Memory { bytes, creator, .. }) = Rc::into_inner(memory) {
            self.accounts.refund(creator, Charge::Memory { bytes });
        }
    }

    /// The same right as one that the process holds.
    fn copy_right(&self, process: u64, handle: Id, may_write: bool) -> Reply<Right> {
        let right = self.handles.get(&(process, handle));
        right
            .and_then(|right| right.copy(may_write))
            .ok_or(Refusal::Invalid)
    }

    /// Whether the process may connect to this name.
    pub(super) fn may_use(&self, process: u64, name: &str) -> bool {
        let is_permit =
            |(_, right): (Id, &Right)| matches!(right, Right::Server(permit) if permit.0 == name);
        self.processes[&process].may(|permissions| &permissions.uses, name)
            || self.handles_of(process).any(is_permit)
    }

    async fn create_memory(&mut self, process: u64, bytes: usize) -> Reply<Id> {
        if bytes == 0 || bytes > isize::MAX as usize >> 8 || !bytes.is_multiple_of(PAGE_SIZE) {
            return Err(Refusal::Invalid);
        }
        self.accounts.check(process, HANDLE)?;
        self.accounts.check(process, Charge::Memory { bytes })?;
        let frames = Frames::scattered(bytes / PAGE_SIZE).await?;
        self.accounts.charge(process, Charge::Memory { bytes });
        let memory = Rc::new(Memory {
            frames,
            bytes,
            creator: process,
            prepaid: Cell::new(PREPAID_MAPPINGS),
        });
        Ok(self.add_handle(
            process,
            Right::Memory {
                memory,
                is_writable: true,
            },
        ))
    }

    async fn map_memory(
        &mut self,
        process: u64,
        handle: Id,
        address: usize,
        wants_write: bool,
    ) -> Reply<Id> {
        let Right::Memory {
            memory,
            is_writable,
        } = self.copy_right(process, handle, wants_write)?
        else {
            return Err(Refusal::Invalid);
        };
        if is_writable != wants_write {
            return Err(Refusal::Denied);
        }
        let is_prepaid = memory.prepaid.get() != 0;
        (self.accounts).check(process, memory.mapping_charge(is_prepaid))?;
        let rights = if is_writable {
            Rights::READ_WRITE
        } else {
            Rights::READ
        };
        let vspace = self.processes[&process].vspace;
        // SAFETY: the SDK reaches shared memory only by atomics and raw copies.
        let copies = unsafe { memory.frames.share(vspace, address, rights) }.await?;
        memory.prepaid.update(|left| left - usize::from(is_prepaid));
        Ok(self.add_handle(
            process,
            Right::Mapping {
                copies,
                memory,
                is_prepaid,
            },
        ))
    }

    fn listen_for_handle(&mut self, process: u64, thread: Id, options: Options) -> Reply<(Id, Id)> {
        self.accounts.check(process, HANDLE)?;
        let (listener, permit) = self.listen_unnamed(process, thread, options)?;
        Ok((listener, self.add_handle(process, Right::Server(permit))))
    }

    /// Makes a child that starts a holder of what its parent grants it, and still holds.
    pub(super) fn grant_memory(&mut self, parent: u64, child: u64, grants: Vec<MemoryGrant>) {
        let rights = grants.into_iter().filter_map(|grant| {
            let right = self
                .copy_right(parent, grant.handle, grant.is_writable)
                .ok()?;
            Some((grant.name, right))
        });
        let rights = Vec::from_iter(rights);
        self.granted_memory.insert(child, rights);
    }

    fn granted_memory(&mut self, process: u64, name: &str) -> Reply<Option<Item>> {
        self.accounts.check(process, HANDLE)?;
        let mut grants = self.granted_memory.get(&process).into_iter().flatten();
        let right = grants
            .find(|(own, _)| own == name)
            .and_then(|(_, right)| right.copy(true));
        let memory = right.filter(|right| matches!(right, Right::Memory { .. }));
        Ok(memory.map(|right| self.give(process, right)))
    }

    /// Gives back the handles that were dropped on this thread, with a child's `reset_devices` hook.
    pub(super) fn drop_own_handles(&mut self) {
        for (handle, region) in handle::DROPPED_BY_BROKER.with(core::mem::take) {
            self.drop_handle(ROOT, handle);
            drop(region);
        }
    }

    /// Makes a right the process's own. A capability has been moved to it already.
    fn give(&mut self, process: u64, right: Right) -> Item {
        match &right {
            &Right::Memory {
                ref memory,
                is_writable,
            } => Item::Memory {
                bytes: memory.bytes,
                is_writable,
                handle: self.add_handle(process, right),
            },
            Right::Server(permit) => Item::Server {
                name: permit.0.clone(),
                handle: self.add_handle(process, right),
            },
            Right::Capability(_) | Right::Mapping { .. } => Item::Capability,
        }
    }

    async fn put(
        &mut self,
        process: u64,
        channel: Id,
        side: Side,
        ticket: Option<NonZeroU16>,
        source: Source<'_>,
    ) -> Reply<NonZeroU16> {
        self.check_end(process, channel, side)?;
        let &mut Transfers {
            client, charged, ..
        } = self.transfers(channel, side)?;
        if side == Side::Server && charged == MAX_FROM_SERVER {
            return Err(Error::OutOf(Resource::Handles).into());
        }
        self.accounts.check(client, HANDLE)?;
        let lists = &self.transfers(channel, side)?.lists;
        let position = ticket.map_or(lists.vacant_key(), key);
        let has_room = ticket.is_none()
            || lists
                .get(position)
                .is_some_and(|list| (1..MAX_TRANSFER).contains(&list.len()));
        let number = u16::try_from(position + 1).ok().and_then(NonZeroU16::new);
        let number = number.filter(|_| has_room).ok_or(Refusal::Invalid)?;
        let right = match source {
            Source::Capability(from) => {
                let slot = Slot::for_sdk()?;
                // SAFETY: the source is a child's slot, or one that the root's SDK has set aside for this request.
                unsafe { slot.path().cnode_move(self.processes[&process].slot(from)) }.await?;
                Right::Capability(slot)
            }
            Source::Handle {
                handle,
                is_writable,
            } => self.copy_right(process, handle, is_writable)?,
            Source::Server(name) if name.len() <= MAX_NAME && self.may_use(process, name) => {
                Right::Server(Rc::new(Permit(name.into())))
            }
            Source::Server(_) => return Err(Refusal::Denied),
        };
        let Transfers { charged, lists, .. } = self.transfers(channel, side)?;
        if ticket.is_none() {
            lists.insert(VecDeque::new());
        }
        lists[position].push_back(right);
        *charged += 1;
        self.accounts.charge(client, HANDLE);
        Ok(number)
    }

    async fn take(
        &mut self,
        process: u64,
        channel: Id,
        side: Side,
        ticket: NonZeroU16,
        slot: usize,
    ) -> Reply<(Item, bool)> {
        self.check_end(process, channel, side.other())?;
        self.accounts.check(process, HANDLE)?;
        let Transfers {
            client,
            charged,
            lists,
        } = self.transfers(channel, side)?;
        let (client, list) = (*client, lists.get_mut(key(ticket)).ok_or(Refusal::Invalid)?);
        let (right, has_more) = (list.pop_front().ok_or(Refusal::Invalid)?, !list.is_empty());
        // An empty transfer stays charged for its record, until it is discarded.
        if has_more {
            *charged -= 1;
            self.accounts.refund(client, HANDLE);
        }
        if let Right::Capability(from) = &right {
            // SAFETY: the source is the transfer's own, and nothing is mapped from it here. If it has been
            // revoked on the way, the slot stays empty, as it would a moment later.
            _ = unsafe { self.processes[&process].slot(slot).cnode_move(from.path()) }.await;
        }
        Ok((self.give(process, right), has_more))
    }

    fn discard(&mut self, process: u64, channel: Id, side: Side, ticket: NonZeroU16) -> Reply<()> {
        (self.check_end(process, channel, side))
            .or_else(|_| self.check_end(process, channel, side.other()))?;
        let transfers = self.transfers(channel, side)?;
        let list = (transfers.lists.try_remove(key(ticket))).ok_or(Refusal::Invalid)?;
        transfers.charged -= list.len().max(1);
        let client = transfers.client;
        self.free_list(client, list);
        Ok(())
    }

    fn free_list(&mut self, client: u64, list: VecDeque<Right>) {
        if list.is_empty() {
            self.accounts.refund(client, HANDLE);
        }
        list.into_iter().for_each(|right| self.free(client, right));
    }

    pub(super) fn free_transfers(&mut self, Transfers { client, lists, .. }: Transfers) {
        lists
            .into_iter()
            .for_each(|(_, list)| self.free_list(client, list));
    }
}
