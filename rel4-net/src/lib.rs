//! TCP and UDP over IPv4 and IPv6, served by a [`stack`] in a process of its own.
//!
//! Each socket has a pipe in each direction, in memory that the application shares with the stack.
//! Reading and writing only copy. One message for each batch tells the other side which sockets
//! have changed.
//!
//! ```no_run
//! use rel4_net::{Network, TcpListener};
//!
//! async fn greet() -> rel4_net::Result<()> {
//!     let _stack = rel4_net::stack::Builder::new("net-stack").start().await?;
//!     let listener = TcpListener::bind(&Network::connect().await?, 8000).await?;
//!     loop {
//!         let (stream, _peer) = listener.accept().await?;
//!         rel4::spawn(async move { stream.write_all(b"hello\n").await });
//!     }
//! }
//! ```
//!
//! An async operation that is ready at once, even with an error, draws on the task's
//! [budget](rel4::task::consume_budget). So a [`timeout`](rel4::time::timeout) ends any loop of them.
//!
//! # IPv6
//! `bind`, `accept`, `connect`, `send_to` and `recv_from` are for IPv4. Each has a twin that ends in
//! `_addr`, and takes or gives a [`SocketAddr`](core::net::SocketAddr) of either version.
//!
//! # Several threads
//! Each thread has a [`Network`] of its own. A [`SharedListener`] lets several of them accept on one
//! port, and a [`DetachedStream`] moves a connection to another thread or process.
//!
//! # Dropping a future
//! Nothing is lost or left behind: no byte, datagram or connection is taken until the future is
//! done, and a socket that was being opened is closed. The exceptions are [`TcpStream::detach`] and
//! [`DetachedStream::attach`], which can lose their connection.
#![no_std]

extern crate alloc;

mod address;
pub mod blocking;
pub mod dns;
mod error;
mod handoff;
mod ids;
mod nal;
mod network;
mod options;
mod protocol;
mod rings;
mod socket;
pub mod stack;
mod tcp;
mod udp;
mod window;

pub use error::{Error, Result};
pub use handoff::{DetachedStream, SharedListener};
pub use network::Network;
pub use protocol::{Impairment, MAX_BACKLOG, MAX_DATAGRAM, MAX_SOCKETS, SERVICE, Status};
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;
