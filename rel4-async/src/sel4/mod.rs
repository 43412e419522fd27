//! Plain seL4 IPC, for living beside components that have not been ported.
//!
//! [`Endpoint`](crate::cap::Endpoint) has the blocking calls, and async ones for a client.
//! [`Server`] answers blocking clients from a task, and [`AsyncNotification`] awaits signals.

mod endpoint;
mod notification;
mod server;

pub use crate::cap::endpoint::reply_blocking;
pub use crate::cap::message::Message;
pub use notification::AsyncNotification;
pub use server::{Request, Server, UNANSWERED};
