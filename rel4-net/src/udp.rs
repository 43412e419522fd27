//! UDP sockets for tasks.

use crate::error::fail;
use crate::network::{Network, Socket};
use crate::protocol::{MAX_DATAGRAM, Open, Record};
use crate::window::Pipe;
use crate::{Error, Result};
use core::net::SocketAddrV4;
use core::task::Poll;

/// A UDP socket. Datagrams that arrive while its buffers are full are dropped.
pub struct UdpSocket {
    socket: Socket,
    port: u16,
}

impl UdpSocket {
    /// Binds `port`, or a free one if that is 0.
    pub async fn bind(network: &Network, port: u16) -> Result<Self> {
        let (socket, port) = network.open(Open::Datagrams { port }).await?;
        Ok(Self { socket, port })
    }

    /// The port that it has.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Waits for room, and queues a datagram of at most [`MAX_DATAGRAM`] bytes.
    pub async fn send_to(&self, bytes: &[u8], peer: SocketAddrV4) -> Result<()> {
        let (size, limit) = (bytes.len(), MAX_DATAGRAM);
        if size > limit {
            return fail(rel4::Error::TooLarge { size, limit }).await;
        }
        if peer.ip().is_unspecified() || peer.port() == 0 {
            return fail(Error::Unaddressable).await;
        }
        let send = |pipe: &Pipe| match pipe.write_record(Record::new(peer, size), bytes) {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        };
        self.socket.complete_output(send).await
    }

    /// Waits for a datagram, and returns how many bytes it read and who sent them. What does not
    /// fit in `bytes` is dropped.
    pub async fn recv_from(&self, bytes: &mut [u8]) -> Result<(usize, SocketAddrV4)> {
        let receive = |pipe: &Pipe| match pipe.peek_record() {
            Some(record) => Poll::Ready(Ok((pipe.read_datagram(record, bytes), record.peer()))),
            None => Poll::Pending,
        };
        self.socket.complete(receive).await
    }
}
