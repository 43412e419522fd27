//! What the root holds for each process, and how much more a process may have.
//!
//! All that the broker keeps for a child is charged to it. Beyond a small allowance for each, the
//! children together never get more of the root's memory or slots than the root has left. A child of
//! the root and its descendants are one *tree*, which counts as one child here.

use super::Reply;
use crate::memory::{self, PAGE_SIZE};
use crate::protocol::handle::MAX_HANDLES;
use crate::protocol::{MAX_MEMORY_GRANTS, ROOT};
use crate::{Error, Resource};
use alloc::collections::BTreeMap;

/// For each process. A channel counts against its client until both ends have let go.
const MAX_CHANNELS: usize = 256;
const MAX_THREADS: usize = 256;
const MAX_NAMES: usize = 64;
/// The channels and the shared memory that count against one tree.
const MAX_CHANNEL_BYTES: usize = 64 << 20;

/// What a tree can have however much the others have taken. A network application's window needs half
/// of the bytes and 1,024 slots.
const ALLOWANCE: Cost = Cost::new(4 << 20, 2560);
/// The mappings of shared memory that its creator pays for, as a channel's client does for both ends.
pub const PREPAID_MAPPINGS: usize = 2;
/// What the root keeps in any case.
const FLOOR: Cost = Cost::new(2 << 20, 512);
/// The heap of the broker's record of anything, rounded up.
const RECORD_BYTES: usize = 2 << 10;
const HANDLE_BYTES: usize = 512;
/// A grant of shared memory to a descendant, with the longest name that a request holds.
const GRANT_BYTES: usize = 192;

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
    /// The address space, the record and the grants of a process whose parent is not the root.
    Process,
    /// With the bytes of its shared memory, and of the CNode that capabilities pass through.
    Channel {
        shared: usize,
        transit: usize,
    },
    /// Shared memory that the process has made.
    Memory {
        bytes: usize,
    },
    /// With the slots of a capability, or of a mapping's copies of frames.
    Handle {
        slots: usize,
    },
}

impl Item {
    fn cost(self) -> Cost {
        match self {
            Self::Thread => Cost::new(PAGE_SIZE + RECORD_BYTES, 8),
            Self::Name => Cost::new(RECORD_BYTES, 0),
            Self::Process => Cost::new(
                PAGE_SIZE + 2 * RECORD_BYTES + MAX_MEMORY_GRANTS * GRANT_BYTES,
                8,
            ),
            // The slots of the frames themselves are kept free anyway, but each end has a copy.
            Self::Channel { shared, transit } => {
                Cost::new(shared + transit + RECORD_BYTES, 2 * shared / PAGE_SIZE + 16)
            }
            Self::Memory { bytes } => {
                Cost::new(bytes + RECORD_BYTES, PREPAID_MAPPINGS * bytes / PAGE_SIZE)
            }
            Self::Handle { slots } => Cost::new(HANDLE_BYTES, slots),
        }
    }
}

#[derive(Default)]
struct Account {
    /// The child of the root that the process is, or descends from.
    tree: u64,
    items: usize,
    threads: usize,
    names: usize,
    channels: usize,
    processes: usize,
    handles: usize,
}

/// What the processes of one tree hold together.
#[derive(Clone, Copy, Default)]
struct Tree {
    held: Cost,
    channel_bytes: usize,
}

impl Account {
    /// The count that `item` adds to, its limit, and the error past that.
    fn count(&mut self, item: Item) -> (&mut usize, usize, Resource) {
        match item {
            Item::Thread => (&mut self.threads, MAX_THREADS, Resource::Threads),
            Item::Name => (&mut self.names, MAX_NAMES, Resource::Names),
            // The parent's permission is the limit.
            Item::Process => (&mut self.processes, usize::MAX, Resource::Processes),
            Item::Channel { .. } => (&mut self.channels, MAX_CHANNELS, Resource::Channels),
            Item::Memory { .. } | Item::Handle { .. } => {
                (&mut self.handles, MAX_HANDLES, Resource::Handles)
            }
        }
    }
}

fn shared_bytes(item: Item) -> usize {
    match item {
        Item::Channel { shared, .. } | Item::Memory { bytes: shared } => shared,
        _ => 0,
    }
}

/// An account lasts while it holds anything, which may be longer than its process.
#[derive(Default)]
pub struct Accounts {
    accounts: BTreeMap<u64, Account>,
    trees: BTreeMap<u64, Tree>,
    /// What all children hold.
    children: Cost,
}

impl Accounts {
    /// A descendant has an account for as long as it runs, so a process without one is its own tree.
    fn tree_of(&self, process: u64) -> u64 {
        (self.accounts.get(&process)).map_or(process, |account| account.tree)
    }

    fn open(&mut self, process: u64, tree: u64) -> &mut Account {
        self.accounts.entry(process).or_insert(Account {
            tree,
            ..Account::default()
        })
    }

    /// Puts `child` in the tree of `parent`, and charges it for its own [`Item::Process`].
    pub fn add_descendant(&mut self, parent: u64, child: u64) {
        self.open(child, self.tree_of(parent));
        self.charge(child, Item::Process);
    }

    /// Whether `process` may have `item`.
    pub fn check(&mut self, process: u64, item: Item) -> Reply<()> {
        let (mut empty, cost) = (Account::default(), item.cost());
        let tree = self.trees.get(&self.tree_of(process));
        let tree = tree.copied().unwrap_or_default();
        let account = self.accounts.get_mut(&process).unwrap_or(&mut empty);
        let (&mut count, limit, resource) = account.count(item);
        if count >= limit {
            return Err(Error::OutOf(resource).into());
        }
        if process != ROOT && tree.channel_bytes + shared_bytes(item) > MAX_CHANNEL_BYTES {
            let is_channel = matches!(item, Item::Channel { .. });
            return Err(Error::OutOf(if is_channel {
                resource
            } else {
                Resource::Memory
            })
            .into());
        }
        let (held, children) = (tree.held.plus(cost), self.children.plus(cost));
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
        let account = self.open(process, process);
        *account.count(item).0 += 1;
        account.items += 1;
        let tree = self.trees.entry(self.tree_of(process)).or_default();
        tree.channel_bytes += shared_bytes(item);
        tree.held = tree.held.plus(item.cost());
        if process != ROOT {
            self.children = self.children.plus(item.cost());
        }
    }

    pub fn refund(&mut self, process: u64, item: Item) {
        let account = self.accounts.get_mut(&process).expect("it was charged");
        *account.count(item).0 -= 1;
        account.items -= 1;
        let tree = self.trees.get_mut(&account.tree).expect("it was charged");
        tree.channel_bytes -= shared_bytes(item);
        tree.held = tree.held.minus(item.cost());
        if tree.held.bytes == 0 {
            self.trees.remove(&account.tree);
        }
        if account.items == 0 {
            self.accounts.remove(&process);
        }
        if process != ROOT {
            self.children = self.children.minus(item.cost());
        }
    }
}
