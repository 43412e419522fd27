//! What the clients and servers of a [`#[rel4::service]`](macro@crate::service) work with.
//!
//! A request's label is its method's number, and its content the arguments in postcard's format.
//! Content that fits travels in the message, and anything longer in a buffer. Capabilities, shared
//! memory and clients go beside it, through the broker.

mod budget;
mod call;
mod codec;
mod current;
mod dispatch;
mod error;
mod handle;
mod local;
mod outlet;
mod remote;
mod server;
mod spec;
mod streaming;
mod stub;
mod supervisor;

pub use current::cancelled;
pub use streaming::Streaming;

#[doc(hidden)]
pub use {call::Call, dispatch::Dispatch, server::serve, spec::Kind, spec::Spec, stub::Stub};
