//! The file benchmark. Its guest takes no arguments, and prints a workload, a depth and a
//! [`Sample`](crate::Sample) on each line.

use serde::{Deserialize, Serialize};

/// How many operations are in flight.
pub const DEPTHS: [usize; 2] = [1, 32];

/// What is done to one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Makes the file, and syncs it at the end.
    SequentialWrite,
    /// Reads all of it from the disk.
    SequentialRead,
    /// Reads blocks from the disk.
    RandomRead,
    /// Reads blocks from the cache.
    CachedRead,
    /// Overwrites blocks, and syncs at the end.
    RandomWrite,
    /// Overwrites blocks, and syncs after each.
    SyncedWrite,
}

impl Workload {
    /// In the order in which they run.
    pub const ALL: [Self; 6] = [
        Self::SequentialWrite,
        Self::SequentialRead,
        Self::RandomRead,
        Self::CachedRead,
        Self::RandomWrite,
        Self::SyncedWrite,
    ];

    /// The size of one operation.
    pub fn bytes(self) -> usize {
        match self {
            Self::SequentialWrite | Self::SequentialRead => 64 << 10,
            _ => 4 << 10,
        }
    }
}
