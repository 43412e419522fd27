//! Async IPC between threads and processes, over shared rings.
//!
//! A [`Server`] listens under a name, and each [`Client`] that connects gets a channel of its own: a
//! ring of requests, a ring of replies, and a region for [`Buffer`]s. As in seL4, a [`Message`] is
//! reused: what is received overwrites it. [`service`](macro@crate::service) builds typed calls on this.
//!
//! ```no_run
//! use rel4::ipc::{Client, Message, Server};
//!
//! async fn serve() -> rel4::Result<()> {
//!     let server = Server::listen("double")?;
//!     let mut message = Message::new();
//!     loop {
//!         let request = server.recv(&mut message).await;
//!         message.words_mut().iter_mut().for_each(|word| *word *= 2);
//!         // The only error here is a client that has gone.
//!         let _ = request.reply(&mut message);
//!     }
//! }
//!
//! async fn ask() -> rel4::Result<usize> {
//!     let client = Client::connect("double").await?;
//!     let mut message = Message::from_words(&[21])?;
//!     client.call(&mut message).await?;
//!     Ok(message.words()[0])
//! }
//! ```

mod client;
pub(crate) mod handle;
mod link;
mod mailbox;
mod names;
mod sender_entries;
mod server;
mod shared_memory;

pub use crate::channel::{Buffer, Caller, Connection, Message, Options, Request, Transfer};
pub use client::Client;
pub use server::Server;
pub use shared_memory::{SharedMapping, SharedMemory};

pub(crate) use mailbox::{Mailbox, Registration};
