//! The log's format: a header, and then a record for each flush. `docs/redis-server.md` specifies it.
//!
//! This is stored data. A change to the format needs a new [`VERSION`], and must still read this one.

mod compaction;
mod frame;
mod record;
mod replay;
#[cfg(test)]
mod tests;

pub use compaction::{Compaction, Sizes};
pub use frame::{VERSION, file_header};
pub use record::{Record, snapshot};
pub use replay::{ReplayError, Replayed, replay};

/// What `INFO` says of the log. The counts are since the store's start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Status {
    /// Its bytes.
    pub length: u64,
    /// How many records were appended and flushed.
    pub flushes: u64,
    /// How often it was replaced with a snapshot.
    pub compactions: u64,
}
