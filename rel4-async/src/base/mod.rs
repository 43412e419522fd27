//! What every other module builds on: the machine, the calling thread, facts that are fixed at
//! start-up, and errors.

pub mod arch;
pub mod clock;
mod context;
pub mod error;
pub mod explain;
pub mod facts;
pub mod identity;
pub mod slots;
pub mod task;
pub mod thread;

pub use context::{Context, Local, LocalKey, context};
