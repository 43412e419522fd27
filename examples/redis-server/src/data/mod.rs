//! The keys and their values, in memory.
//!
//! They change only through a [`Change`], which is also what the log stores. Applying one gives an
//! [`Undo`], so that a change which does not reach the disk can be taken back.

mod change;
mod keyspace;
mod set;
mod size;
mod sorted_set;
mod stream;
mod value;

pub use change::{Change, Edit, End};
pub use keyspace::{Entry, Keyspace, Undo};
pub use set::Set;
pub use size::Size;
pub use sorted_set::SortedSet;
pub use stream::{Stream, StreamField, StreamId};
pub use value::Value;

/// Milliseconds since the start of 1970 in UTC, which mean the same after a restart.
pub type Time = i64;
