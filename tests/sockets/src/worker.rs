//! The service of a `net-peer` that works for a test.

use rel4::time::{Duration, sleep};
use rel4_net::{DetachedStream, SharedListener, TcpStream};

#[rel4::service]
pub trait Worker {
    /// Echoes the stream, if it can attach it.
    async fn serve(&self, stream: DetachedStream) -> bool;
    /// Accepts one connection, and hands it back.
    async fn accept(&self, listener: SharedListener) -> DetachedStream;
    /// Connects to the stack that often, and takes all the sockets that it can. Returns how many.
    async fn take_all(&self, networks: usize) -> usize;
    /// Writes `length` bytes of the test stream without waiting for its peer, and hands it back.
    async fn stall(&self, stream: DetachedStream, length: usize) -> DetachedStream;
    /// Reads the stream to its end, and returns the most bytes that one read gave.
    async fn longest_read(&self, stream: DetachedStream) -> usize;
    /// Keeps the stream open, if it can attach it.
    async fn keep(&self, stream: DetachedStream) -> bool;
    /// Writes `length` bytes of the test stream without waiting for its peer, and keeps it open.
    async fn write_and_keep(&self, stream: DetachedStream, length: usize);
    /// Drops the streams that it keeps, which are overdue a second later.
    async fn drop_kept(&self);
}

/// The byte at a position of the test stream.
pub fn pattern(position: usize) -> u8 {
    (position ^ position >> 8 ^ position >> 15) as u8
}

/// Fills the pipe to its last byte, whereas a write that waits goes on only once the pipe is empty.
pub async fn write_stalled(stream: &TcpStream, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        bytes = &bytes[stream.try_write(bytes).unwrap_or(0)..];
        sleep(Duration::from_millis(1)).await;
    }
}
