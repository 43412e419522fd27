//! TCP sockets for tasks.

use crate::error::fail;
use crate::network::{Network, Socket};
use crate::protocol::{Flags, MAX_BACKLOG, Open};
use crate::{Error, Result, socket};
use core::net::SocketAddrV4;
use embedded_io_async::{ErrorType, Read, Write};
use rel4::task::consume_budget;

/// A listening socket. Dropping it resets the connections that have not been accepted.
pub struct TcpListener {
    socket: Socket,
    port: u16,
}

impl TcpListener {
    /// Listens on `port`, or on a free one if that is 0, with a backlog of [`MAX_BACKLOG`].
    pub async fn bind(network: &Network, port: u16) -> Result<Self> {
        Self::bind_with_backlog(network, port, MAX_BACKLOG).await
    }

    /// While `backlog` connections wait to be accepted, further peers get no answer and try again.
    pub async fn bind_with_backlog(network: &Network, port: u16, backlog: usize) -> Result<Self> {
        let (socket, port) = match socket::listener(port, backlog) {
            Ok(open) => network.open(open).await?,
            Err(error) => return fail(error).await,
        };
        Ok(Self { socket, port })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Waits for a connection, and returns it with its peer's address.
    pub async fn accept(&self) -> Result<(TcpStream, SocketAddrV4)> {
        let (pipe, peer) = self.socket.complete(socket::accept).await?;
        Ok((TcpStream(self.socket.network.adopt(pipe)), peer))
    }
}

/// A connection. One task may read it while another writes.
///
/// Dropping it sends what was written and closes it. If bytes are left unread, or more arrive, the
/// peer gets a reset instead.
pub struct TcpStream(Socket);

impl TcpStream {
    /// Connects to `peer`, which may be the stack's own address.
    pub async fn connect(network: &Network, peer: SocketAddrV4) -> Result<Self> {
        let (socket, _) = network.open(Open::Stream { peer }).await?;
        socket.complete(socket::connected).await?;
        Ok(Self(socket))
    }

    /// Waits for some bytes, and returns how many it read: 0 once the peer has sent its last.
    pub fn read(&self, bytes: &mut [u8]) -> impl Future<Output = Result<usize>> {
        self.0.complete(|pipe| socket::read(pipe, bytes))
    }

    /// Waits for some room, and returns how many bytes it wrote. They are sent without a flush.
    pub fn write(&self, bytes: &[u8]) -> impl Future<Output = Result<usize>> {
        self.0.complete_output(|pipe| socket::write(pipe, bytes))
    }

    /// Writes all of `bytes`. If the future is dropped, some of them may have been written.
    pub async fn write_all(&self, mut bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            consume_budget().await;
        }
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes).await?..];
        }
        Ok(())
    }

    /// Waits until the stack has taken all that was written. The peer may not have it yet.
    pub async fn flush(&self) -> Result<()> {
        self.0.complete_output(socket::flush).await
    }

    /// Ends the stream to the peer, after what was written. Reading goes on.
    pub fn shutdown(&self) {
        self.0.raise(Flags::FINISHED);
    }

    /// Resets the connection, and drops what has not been sent.
    pub fn abort(self) {
        self.0.raise(Flags::ABORTED);
    }
}

macro_rules! embedded_io {
    ($($stream:ty),*) => {$(
        impl ErrorType for $stream {
            type Error = Error;
        }

        impl Read for $stream {
            async fn read(&mut self, bytes: &mut [u8]) -> Result<usize> {
                TcpStream::read(self, bytes).await
            }
        }

        impl Write for $stream {
            async fn write(&mut self, bytes: &[u8]) -> Result<usize> {
                TcpStream::write(self, bytes).await
            }

            async fn flush(&mut self) -> Result<()> {
                TcpStream::flush(self).await
            }
        }
    )*};
}

embedded_io!(TcpStream, &TcpStream);
