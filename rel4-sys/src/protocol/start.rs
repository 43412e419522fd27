//! What a child process finds when it starts.
//!
//! Its CSpace begins like that of seL4's root task, and has more capabilities in slots that are empty
//! there.

use super::VERSION;
use super::clock::Clock;
use core::fmt;
use core::ops::Range;
use serde::{Deserialize, Serialize};

/// The endpoint of its pager, if it has one.
pub const PAGER_SLOT: usize = 8;
/// The broker's endpoint.
pub const BROKER_SLOT: usize = 12;
/// The right to attach threads to the hardware for user interrupts.
pub const UINTR_CONTROL_SLOT: usize = 13;
/// The endpoint for the faults of its later threads.
pub const FAULTS_SLOT: usize = 14;
/// The notification that tells the broker of requests in a thread's page.
pub const BROKER_DOORBELL_SLOT: usize = 15;

/// Which protocol a process follows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    magic: [u8; 4],
    version: [u8; 4],
}

/// That of this [`VERSION`].
pub const STAMP: Stamp = Stamp {
    magic: *b"rel4",
    version: VERSION.to_le_bytes(),
};

/// What is the same for every process.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Machine {
    /// The number of cores.
    pub cores: usize,
    /// Whether the kernel is ours, and says so.
    pub extensions: bool,
    /// The feature bits that it announces.
    pub features: usize,
    /// Whether the tool reads the console, and puts the pieces of each dump together.
    pub decodes_dumps: bool,
    /// The rate of the `time` counter.
    pub clock: Clock,
}

/// Which process this is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity<'a> {
    /// The program's name.
    pub name: &'a str,
    /// What `Child::id` gives, and 0 for the root.
    pub number: u64,
    /// The bytes of memory that a child was given.
    pub budget: Option<usize>,
}

/// Two children of one program differ in their numbers.
impl fmt::Display for Identity<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.number != 0 {
            write!(f, "child {}, ", self.number)?;
        }
        write!(f, "process '{}'", self.name)
    }
}

/// The first part of the record on the page after a child's IPC buffer, which can be read before there is a heap.
#[derive(Serialize, Deserialize)]
pub struct Resources<'a> {
    /// The parent's [`STAMP`]. It stays first, so that every version finds it.
    pub stamp: Stamp,
    /// The machine.
    pub machine: Machine,
    /// The child.
    #[serde(borrow)]
    pub identity: Identity<'a>,
    /// The size in bits of the untyped in each slot from `FIRST_DYNAMIC` on.
    pub untypeds: &'a [u8],
    /// The slot table is mapped up to their end.
    pub free_slots: Range<usize>,
    /// The core of the first thread.
    pub core: usize,
    /// The discriminant of its `Backend`.
    pub backend: u8,
    /// Whether [`UINTR_CONTROL_SLOT`] is filled.
    pub has_uintr_control: bool,
}

impl<'a> Resources<'a> {
    /// Also returns the rest of the record. `None` unless a parent of this [`VERSION`] has written it.
    pub fn read(record: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let read = postcard::take_from_bytes::<Self>(record).ok();
        read.filter(|(resources, _)| resources.stamp == STAMP)
    }
}
