//! Channels: shared rings of requests and replies, the calls on them, and their buffers.
//!
//! This layer knows no broker. Whoever opens a channel gives it its memory, its doorbells and a
//! [`Link`] for what needs the kernel.

mod buffer;
mod call;
mod calls;
mod cancellation;
mod copied;
mod end;
mod inbox;
mod list;
mod message;
mod pool;
mod progress;
mod request;
mod set;
mod transfer;
mod wire;
mod writer;

pub use buffer::Buffer;
pub use call::{Call, send};
pub use calls::Calls;
pub use cancellation::{Ended, OpenStream, Subject, max_streams};
pub use end::{Channel, Link, Memory, Role};
pub use inbox::{Inbox, Served};
pub use message::Message;
pub use progress::Progress;
pub use rel4_sys::protocol::broker::Caller;
pub use rel4_sys::protocol::channel::{
    Layout, MAX_BUFFER_BYTES, Options, Settings, Side, is_valid_capacity,
};
pub use request::{Connection, Request};
pub use set::Channels;
pub use transfer::Transfer;
pub use writer::{Writer, Written};
