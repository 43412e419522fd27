//! What the root holds for each process, and how much more a process may have.
//!
//! All that the broker keeps for a child is charged to it. Beyond a small allowance for each, the
//! children together never get more of the root's memory or slots than the root has left.

use super::Reply;
use crate::memory::{self, PAGE_SIZE};
use crate::protocol::ROOT;
use crate::{Error, Resource};
use alloc::collections::BTreeMap;

/// For each process. A channel counts against its client until both ends have let go.
const MAX_CHANNELS: usize = 256;
const MAX_THREADS: usize = 256;
const MAX_NAMES: usize = 64;
/// The memory of all the channels that count against one child.
const MAX_CHANNEL_BYTES: usize = 64 << 20;

/// What a child can have however much the others have taken. The network's channel needs over half.
const ALLOWANCE: Cost = Cost::new(4 << 20, 2560);
/// What the root keeps in any case.
const FLOOR: Cost = Cost::new(2 << 20, 512);
/// The heap of the broker's record of anything, rounded up.
const RECORD_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Default)]
struct Cost {
    bytes: usize,
    slots: usize,
}

impl Cost {
    const fn new(bytes: usize, slots: usize) -> Self {
        Self { bytes, slots }
    }

    fn plus(self, other: Self) -> Self {
        Self::new(self.bytes + other.bytes, self.slots + other.slots)
    }

    fn minus(self, other: Self) -> Self {
        Self::new(self.bytes - other.bytes, self.slots - other.slots)
    }
}

#[derive(Clone, Copy)]
pub enum Item {
    Thread,
    Name,
    /// With the bytes of its shared memory, and of the CNode that capabilities pass through.
    Channel {
        shared: usize,
        transit: usize,
    },
}

impl Item {
    fn cost(self) -> Cost {
        match self {
            Self::Thread => Cost::new(PAGE_SIZE + RECORD_BYTES, 8),
            Self::Name => Cost::new(RECORD_BYTES, 0),
            // The slots of the frames themselves are kept free anyway, but each end has a copy.
            Self::Channel { shared, transit } => {
                Cost::new(shared + transit + RECORD_BYTES, 2 * shared / PAGE_SIZE + 16)
            }
        }
    }
}

#[derive(Default)]
struct Account {
    held: Cost,
    threads: usize,
    names: usize,
    channels: usize,
    channel_bytes: usize,
}

impl Account {
    /// The count that `item` adds to, its limit, and the error past that.
    fn count(&mut self, item: Item) -> (&mut usize, usize, Resource) {
        match item {
            Item::Thread => (&mut self.threads, MAX_THREADS, Resource::Threads),
            Item::Name => (&mut self.names, MAX_NAMES, Resource::Names),
            Item::Channel { .. } => (&mut self.channels, MAX_CHANNELS, Resource::Channels),
        }
    }
}

fn shared_bytes(item: Item) -> usize {
    match item {
        Item::Channel { shared, .. } => shared,
        _ => 0,
    }
}

/// An account lasts while it holds anything, which may be longer than its process.
#[derive(Default)]
pub struct Accounts {
    accounts: BTreeMap<u64, Account>,
    /// What all children hold.
    children: Cost,
}

impl Accounts {
    /// Whether `process` may have `item`.
    pub fn check(&mut self, process: u64, item: Item) -> Reply<()> {
        let (mut empty, cost) = (Account::default(), item.cost());
        let account = self.accounts.get_mut(&process).unwrap_or(&mut empty);
        let (&mut count, limit, resource) = account.count(item);
        if count == limit
            || (process != ROOT && account.channel_bytes + shared_bytes(item) > MAX_CHANNEL_BYTES)
        {
            return Err(Error::OutOf(resource).into());
        }
        let (held, children) = (account.held.plus(cost), self.children.plus(cost));
        let kept = match (process, item) {
            (ROOT, Item::Thread | Item::Name) => return Ok(()),
            (ROOT, _) => FLOOR,
            _ if held.bytes <= ALLOWANCE.bytes && held.slots <= ALLOWANCE.slots => FLOOR,
            _ => Cost::new(
                children.bytes.max(FLOOR.bytes),
                children.slots.max(FLOOR.slots),
            ),
        };
        let needed = cost.plus(kept);
        Ok(memory::spare(|spare| match spare {
            _ if spare.bytes < needed.bytes => Err(Error::OutOf(Resource::Memory)),
            _ if spare.slots < needed.slots => Err(Error::OutOf(Resource::Slots)),
            _ => Ok(()),
        })?)
    }

    pub fn charge(&mut self, process: u64, item: Item) {
        let account = self.accounts.entry(process).or_default();
        *account.count(item).0 += 1;
        account.channel_bytes += shared_bytes(item);
        account.held = account.held.plus(item.cost());
        if process != ROOT {
            self.children = self.children.plus(item.cost());
        }
    }

    pub fn refund(&mut self, process: u64, item: Item) {
        let account = self.accounts.get_mut(&process).expect("it was charged");
        *account.count(item).0 -= 1;
        account.channel_bytes -= shared_bytes(item);
        account.held = account.held.minus(item.cost());
        if account.held.bytes == 0 {
            self.accounts.remove(&process);
        }
        if process != ROOT {
            self.children = self.children.minus(item.cost());
        }
    }
}
