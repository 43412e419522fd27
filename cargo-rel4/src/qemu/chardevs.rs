//! Character devices whose other end is the tool's.
//!
//! Each is a socket pair that QEMU inherits, so it has no name by which another process could connect.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

#[derive(Default)]
pub struct Chardevs(Vec<(&'static str, OwnedFd)>);

impl Chardevs {
    /// Adds one with this ID, and returns the tool's end.
    pub fn add(&mut self, id: &'static str) -> io::Result<UnixStream> {
        Ok(self.add_pair(id, UnixStream::pair()?))
    }

    /// Like [`add`](Self::add), with sockets that the caller has made.
    pub fn add_pair(
        &mut self,
        id: &'static str,
        (own, qemus): (UnixStream, UnixStream),
    ) -> UnixStream {
        self.0.push((id, qemus.into()));
        own
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.0.iter().any(|(own, _)| *own == id)
    }

    /// The values of `-chardev`.
    pub(super) fn options(&self) -> impl Iterator<Item = String> {
        (self.0.iter()).map(|(id, socket)| format!("socket,id={id},fd={}", socket.as_raw_fd()))
    }

    /// What QEMU must inherit.
    pub fn into_sockets(self) -> Vec<OwnedFd> {
        Vec::from_iter(self.0.into_iter().map(|(_, socket)| socket))
    }
}
