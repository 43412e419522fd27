//! Channels to the SDK's `Client` and `Server`, or to other C programs.

mod end;
mod lease;
mod records;
mod set;

pub use end::Signal;
pub use set::Channels;
