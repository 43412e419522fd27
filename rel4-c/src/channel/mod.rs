//! Channels to the SDK's `Client` and `Server`, or to other C programs.

mod end;
mod eviction;
mod lease;
mod records;
mod set;

pub use set::Channels;
