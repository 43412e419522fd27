//! What processes agree on, whether they use the SDK or the C library. Nothing here needs a heap.

pub mod broker;
pub mod channel;
pub mod clock;
pub mod resource;
pub mod start;
