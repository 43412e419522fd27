//! What processes agree on, whether they use the SDK or the C library. Nothing here needs a heap.

pub mod broker;
pub mod channel;
pub mod clock;
pub mod resource;
pub mod start;

/// A child refuses to start under a parent with another version.
///
/// Raise it with each change to the bytes or the meaning of anything in this module, or of the rest of
/// the start-up record. postcard names no fields and no variants, so a program that was built earlier
/// would misread them. `rel4-c/tests/protocol.rs` notices most such changes.
pub const VERSION: u32 = 2;
