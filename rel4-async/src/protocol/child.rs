//! What a process asks of the broker about its children.
//!
//! The root hands a loaded child over with `Adopt`. Any other parent keeps its child's memory, and
//! sends `Reserve`, an `Allow` for each permission, `Start`, and after the child's end `Collect`.

use alloc::string::String;
use core::fmt;
use core::ops::RangeInclusive;
use rel4_sys::fault::MAX_FAULT_WORDS;
use serde::{Deserialize, Serialize};

/// Slots are those of the sender's CSpace, and `process` is one of the sender's own children.
#[derive(Serialize, Deserialize)]
pub enum ChildRequest {
    /// The root's: starts a process that it has loaded.
    Adopt { process: u64 },
    /// Ends a child and its subtree, or gives up a reservation.
    Kill { process: u64 },
    /// The number of a new child that may have `children`. Puts its address space in `vspace`.
    Reserve { vspace: usize, children: usize },
    /// Passes one of the sender's permissions to a child that has not started.
    Allow {
        process: u64,
        permission: Permission,
    },
    /// Starts `tcb` as the child's first thread. `notification` is signalled whenever a child has ended.
    Start {
        process: u64,
        tcb: usize,
        cspace: usize,
        notification: usize,
        /// That of the child's budget, which pays for its requests.
        sched_context: Option<usize>,
    },
    /// `Option<(u64, Ending)>`: a child that has ended. Until then it counts as one of the sender's.
    Collect,
}

/// Something that a parent allows its child.
#[derive(Clone, Serialize, Deserialize)]
pub enum Permission {
    Serves(String),
    Uses(String),
    Badge(u64),
    ChildBadges(RangeInclusive<u64>),
    Memory(MemoryGrant),
}

pub const MAX_MEMORY_GRANTS: usize = 64;

/// Shared memory, by the parent's handle.
#[derive(Clone, Serialize, Deserialize)]
pub struct MemoryGrant {
    pub name: String,
    pub handle: super::Id,
    pub is_writable: bool,
}

/// The call of `process::Builder` that gives it.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serves(name) => write!(f, ".serves({name:?})"),
            Self::Uses(name) => write!(f, ".uses({name:?})"),
            Self::Badge(badge) => write!(f, ".badge({badge})"),
            Self::ChildBadges(badges) => write!(f, ".child_badges({badges:?})"),
            Self::Memory(grant) => write!(f, ".grant_memory({:?}, ..)", grant.name),
        }
    }
}

/// An `ExitStatus` in a message.
#[derive(Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    /// The label and the words of the fault's message.
    Faulted(usize, [usize; MAX_FAULT_WORDS]),
    Killed,
}
