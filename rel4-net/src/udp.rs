//! UDP sockets for tasks.

use crate::error::fail;
use crate::network::{Interest, Network, Socket};
use crate::protocol::{MAX_DATAGRAM, Open, Record};
use crate::socket::ready_if;
use crate::window::Pipe;
use crate::{Error, Result, address};
use core::cell::Cell;
use core::net::{SocketAddr, SocketAddrV4};
use core::task::{Context, Poll, ready};

/// IPv6's header is longer than IPv4's by this much.
const IPV6_EXTRA: usize = 20;

fn has_room(pipe: &Pipe) -> Poll<Result<()>> {
    ready_if(pipe.room() >= Record::BYTES + MAX_DATAGRAM)
}

/// A UDP socket. Datagrams that arrive while its buffers are full are dropped.
pub struct UdpSocket {
    socket: Socket,
    /// Its own address and its peer's, once it is connected.
    connection: Cell<Option<(SocketAddr, SocketAddr)>>,
}

impl UdpSocket {
    /// Binds `port` for IPv4, or a free one if that is 0.
    pub async fn bind(network: &Network, port: u16) -> Result<Self> {
        Self::bind_addr(network, address::any_v4(port)).await
    }

    /// Binds one of the stack's addresses. `0.0.0.0` stands for all those of IPv4, and `::` for all of
    /// both versions. A port has one socket, whatever its address.
    pub async fn bind_addr(network: &Network, local: impl Into<SocketAddr>) -> Result<Self> {
        let local = local.into();
        Ok(Self {
            socket: network.open(Open::Datagrams { local }).await?,
            connection: Cell::new(None),
        })
    }

    /// The port that it has.
    pub fn port(&self) -> u16 {
        self.socket.local.port()
    }

    /// The address that it is bound to, or once it is connected, the one that it sends from.
    pub fn local_addr(&self) -> SocketAddr {
        (self.connection.get()).map_or(self.socket.local, |(local, _)| local)
    }

    /// The address that it is [connected](Self::connect) to.
    pub fn peer_addr(&self) -> Result<SocketAddr> {
        let (_, peer) = self.connection.get().ok_or(Error::NotConnected)?;
        Ok(peer)
    }

    /// Makes `peer` the destination of [`send`](Self::send), and drops the datagrams of all others. If
    /// the peer reports that nothing has its port, one receive fails with [`Error::Refused`].
    ///
    /// If the future is dropped, the stack may drop the datagrams of others all the same.
    pub async fn connect(&self, peer: impl Into<SocketAddr>) -> Result<()> {
        let peer = address::canonical(peer.into());
        let local = SocketAddr::new(self.socket.connect_to(peer).await?, self.port());
        self.connection.set(Some((local, peer)));
        Ok(())
    }

    /// Sets the time to live of its packets, or their hop limit: from 1 to 255, and 64 by default.
    pub fn set_ttl(&self, ttl: u32) -> Result<()> {
        self.socket
            .set_options(self.socket.options().with_ttl(ttl)?);
        Ok(())
    }

    /// See [`set_ttl`](Self::set_ttl).
    pub fn ttl(&self) -> u32 {
        self.socket.options().ttl().into()
    }
}

/// Sending.
impl UdpSocket {
    /// Waits for room, and queues a datagram of at most [`MAX_DATAGRAM`] bytes.
    pub async fn send_to(&self, bytes: &[u8], peer: SocketAddrV4) -> Result<()> {
        self.send_to_addr(bytes, peer).await
    }

    /// Like [`send_to`](Self::send_to), for an address of either version.
    pub async fn send_to_addr(&self, bytes: &[u8], peer: impl Into<SocketAddr>) -> Result<()> {
        let peer = peer.into();
        (self
            .socket
            .complete_output(|pipe| self.write(pipe, bytes, peer)))
        .await
    }

    /// Sends to the peer that it is [connected](Self::connect) to.
    pub async fn send(&self, bytes: &[u8]) -> Result<()> {
        match self.peer_addr() {
            Ok(peer) => self.send_to_addr(bytes, peer).await,
            Err(error) => fail(error).await,
        }
    }

    /// Waits until there is room for a datagram of any size.
    pub async fn writable(&self) -> Result<()> {
        self.socket.complete_output(has_room).await
    }

    /// Whether there is room for a datagram of any size. It wakes `context` as
    /// [`TcpStream::poll_write_ready`](crate::TcpStream::poll_write_ready) does.
    pub fn poll_write_ready(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.socket.poll(Interest::Write, context, has_room)
    }

    /// Like [`send_to_addr`](Self::send_to_addr), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_send_to(&self, bytes: &[u8], peer: impl Into<SocketAddr>) -> Result<()> {
        let sent = (self.socket).attempt(|pipe| self.write(pipe, bytes, peer.into()));
        if sent == Err(Error::WouldBlock) {
            self.socket.await_reading();
        }
        sent
    }

    /// Like [`send`](Self::send), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_send(&self, bytes: &[u8]) -> Result<()> {
        self.try_send_to(bytes, self.peer_addr()?)
    }

    fn write(&self, pipe: &Pipe, bytes: &[u8], peer: SocketAddr) -> Poll<Result<()>> {
        let (peer, size) = (address::canonical(peer), bytes.len());
        let limit = MAX_DATAGRAM - if peer.is_ipv6() { IPV6_EXTRA } else { 0 };
        if size > limit {
            return Poll::Ready(Err(rel4::Error::TooLarge { size, limit }.into()));
        }
        let can_reach = address::can_reach(self.socket.local.ip(), peer.ip());
        if !can_reach || peer.ip().is_unspecified() || peer.port() == 0 {
            return Poll::Ready(Err(Error::Unaddressable));
        }
        ready_if(pipe.write_record(Record::new(peer, size), bytes))
    }
}

/// Receiving. What does not fit in `bytes` of a datagram is dropped.
impl UdpSocket {
    /// Waits for a datagram, and returns how many bytes it read and who sent them. An IPv6 sender shows
    /// as `0.0.0.0`, so a socket for both versions uses [`recv_from_addr`](Self::recv_from_addr).
    pub async fn recv_from(&self, bytes: &mut [u8]) -> Result<(usize, SocketAddrV4)> {
        let (count, peer) = self.recv_from_addr(bytes).await?;
        Ok((count, address::narrow(peer)))
    }

    /// Like [`recv_from`](Self::recv_from), with an address of either version.
    pub async fn recv_from_addr(&self, bytes: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.socket.complete(|pipe| self.read(pipe, bytes)).await
    }

    /// Waits for a datagram, and returns how many bytes it read.
    pub async fn recv(&self, bytes: &mut [u8]) -> Result<usize> {
        Ok(self.recv_from_addr(bytes).await?.0)
    }

    /// Like [`recv_from_addr`](Self::recv_from_addr), but the whole datagram stays to be received.
    pub async fn peek_from(&self, bytes: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.socket.complete(|pipe| self.copy(pipe, bytes)).await
    }

    /// Like [`peek_from`](Self::peek_from), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_peek_from(&self, bytes: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.socket.attempt(|pipe| self.copy(pipe, bytes))
    }

    /// Like [`recv`](Self::recv), but the whole datagram stays to be received.
    pub async fn peek(&self, bytes: &mut [u8]) -> Result<usize> {
        Ok(self.peek_from(bytes).await?.0)
    }

    /// Waits until a receive would not wait.
    pub async fn readable(&self) -> Result<()> {
        self.socket.complete(|pipe| self.has_record(pipe)).await
    }

    /// Whether a receive would not wait. It wakes `context` as
    /// [`TcpStream::poll_read_ready`](crate::TcpStream::poll_read_ready) does.
    pub fn poll_read_ready(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.socket
            .poll(Interest::Read, context, |pipe| self.has_record(pipe))
    }

    /// Like [`recv_from_addr`](Self::recv_from_addr), but fails with [`Error::WouldBlock`] where that
    /// would wait.
    pub fn try_recv_from(&self, bytes: &mut [u8]) -> Result<(usize, SocketAddr)> {
        self.socket.attempt(|pipe| self.read(pipe, bytes))
    }

    /// Like [`recv`](Self::recv), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_recv(&self, bytes: &mut [u8]) -> Result<usize> {
        Ok(self.try_recv_from(bytes)?.0)
    }

    fn read(&self, pipe: &Pipe, bytes: &mut [u8]) -> Poll<Result<(usize, SocketAddr)>> {
        let record = ready!(self.next_datagram(pipe))?;
        let count = pipe.peek_datagram(record, bytes);
        pipe.skip_datagram(record);
        Poll::Ready(Ok((count, record.peer())))
    }

    fn copy(&self, pipe: &Pipe, bytes: &mut [u8]) -> Poll<Result<(usize, SocketAddr)>> {
        let record = ready!(self.next_datagram(pipe))?;
        Poll::Ready(Ok((pipe.peek_datagram(record, bytes), record.peer())))
    }

    fn has_record(&self, pipe: &Pipe) -> Poll<Result<()>> {
        self.next_record(pipe).map(|_| Ok(()))
    }

    fn next_datagram(&self, pipe: &Pipe) -> Poll<Result<Record>> {
        let record = ready!(self.next_record(pipe));
        if record.is_refusal() {
            pipe.skip_datagram(record);
            return Poll::Ready(Err(Error::Refused));
        }
        Poll::Ready(Ok(record))
    }

    /// Skips what others had sent before the socket was connected.
    fn next_record(&self, pipe: &Pipe) -> Poll<Record> {
        while let Some(record) = pipe.peek_record::<Record>() {
            if self
                .peer_addr()
                .ok()
                .is_none_or(|peer| peer == record.peer())
            {
                return Poll::Ready(record);
            }
            pipe.skip_datagram(record);
            self.socket.note_change();
        }
        Poll::Pending
    }
}
