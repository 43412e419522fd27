//! The service of a `net-peer` that works for a test.

use rel4_net::{DetachedStream, SharedListener};

#[rel4::service]
pub trait Worker {
    /// Echoes the stream, if it can attach it.
    async fn serve(&self, stream: DetachedStream) -> bool;
    /// Accepts one connection, and hands it back.
    async fn accept(&self, listener: SharedListener) -> DetachedStream;
    /// Connects to the stack that often, and takes all the sockets that it can. Returns how many.
    async fn take_all(&self, networks: usize) -> usize;
}
