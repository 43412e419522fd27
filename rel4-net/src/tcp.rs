//! TCP sockets for tasks.

use crate::error::fail;
use crate::network::{Interest, Network, Socket};
use crate::protocol::{Endpoints, Flags, MAX_BACKLOG, Open};
use crate::window::Pipe;
use crate::{Error, Result, address, socket};
use core::net::{SocketAddr, SocketAddrV4};
use core::task::{Context, Poll};
use core::time::Duration;
use embedded_io_async::{ErrorType, Read, Write};
use rel4::task::consume_budget;

/// A listening socket. Dropping it resets the connections that have not been accepted, unless it
/// [shares](Self::share) its port with a listener that can take them.
pub struct TcpListener(pub(crate) Socket);

impl TcpListener {
    /// Listens for IPv4 on `port`, or on a free one if that is 0, with a backlog of [`MAX_BACKLOG`].
    pub async fn bind(network: &Network, port: u16) -> Result<Self> {
        Self::bind_with_backlog(network, port, MAX_BACKLOG).await
    }

    /// While `backlog` connections wait to be accepted, further peers get no answer and try again.
    pub async fn bind_with_backlog(network: &Network, port: u16, backlog: usize) -> Result<Self> {
        Self::listen(network, address::any_v4(port), backlog).await
    }

    /// Listens on one of the stack's addresses. `0.0.0.0` stands for all those of IPv4, and `::` for
    /// all of both versions. A port has one listener, whatever its address.
    pub async fn bind_addr(network: &Network, local: impl Into<SocketAddr>) -> Result<Self> {
        Self::listen(network, local.into(), MAX_BACKLOG).await
    }

    async fn listen(network: &Network, local: SocketAddr, backlog: usize) -> Result<Self> {
        match socket::listener(local, backlog) {
            Ok(open) => network.open(open).await.map(Self),
            Err(error) => fail(error).await,
        }
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.0.local.port()
    }

    /// The address and the port that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// Waits for a connection, and returns it with its peer's address. An IPv6 peer shows as `0.0.0.0`,
    /// so a listener for both versions uses [`accept_addr`](Self::accept_addr).
    pub async fn accept(&self) -> Result<(TcpStream, SocketAddrV4)> {
        let (stream, peer) = self.accept_addr().await?;
        Ok((stream, address::narrow(peer)))
    }

    /// Waits for a connection, and returns it with its peer's address of either version.
    pub async fn accept_addr(&self) -> Result<(TcpStream, SocketAddr)> {
        Ok(self.adopt(self.0.complete(socket::accept).await?))
    }

    /// Accepts a connection if one waits. It wakes `context` as [`TcpStream::poll_read_ready`] does.
    pub fn poll_accept(&self, context: &mut Context<'_>) -> Poll<Result<(TcpStream, SocketAddr)>> {
        let accepted = core::task::ready!(self.0.poll(Interest::Read, context, socket::accept));
        self.0.note_change();
        Poll::Ready(accepted.map(|accepted| self.adopt(accepted)))
    }

    fn adopt(&self, (pipe, endpoints): (Pipe, Endpoints)) -> (TcpStream, SocketAddr) {
        let (local, peer) = (endpoints.local.into(), endpoints.peer.into());
        (TcpStream(self.0.network.adopt(pipe, local, peer)), peer)
    }

    /// Sets the [`ttl`](TcpStream::set_ttl) that new connections start with.
    pub fn set_ttl(&self, ttl: u32) -> Result<()> {
        self.0.set_options(self.0.options().with_ttl(ttl)?);
        Ok(())
    }

    /// See [`set_ttl`](Self::set_ttl).
    pub fn ttl(&self) -> u32 {
        self.0.options().ttl().into()
    }
}

/// A connection. One task may read it while another writes.
///
/// Dropping it sends what was written and closes it. If bytes are left unread, or more arrive, the
/// peer gets a reset instead.
pub struct TcpStream(pub(crate) Socket);

impl TcpStream {
    /// Connects to `peer`, which may be the stack's own address.
    pub async fn connect(network: &Network, peer: SocketAddrV4) -> Result<Self> {
        Self::connect_addr(network, peer).await
    }

    /// Connects to an address of either version.
    pub async fn connect_addr(network: &Network, peer: impl Into<SocketAddr>) -> Result<Self> {
        Self::open(network, Open::Stream { peer: peer.into() }).await
    }

    /// Connects from `local`, whose address may be unspecified and whose port may be 0. It fails with
    /// [`Error::PortInUse`] if a listener has the port, or a connection has both ends.
    pub async fn connect_from(
        network: &Network,
        local: SocketAddr,
        peer: SocketAddr,
    ) -> Result<Self> {
        Self::open(network, Open::StreamFrom { local, peer }).await
    }

    async fn open(network: &Network, open: Open) -> Result<Self> {
        let socket = network.open(open).await?;
        socket.complete(socket::connected).await?;
        Ok(Self(socket))
    }

    /// This end's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local
    }

    /// The other end's address.
    pub fn peer_addr(&self) -> SocketAddr {
        self.0.peer
    }

    /// Waits for some bytes, and returns how many it read: 0 once the peer has sent its last.
    pub fn read(&self, bytes: &mut [u8]) -> impl Future<Output = Result<usize>> {
        self.0.complete(|pipe| socket::read(pipe, bytes))
    }

    /// Like [`read`](Self::read), but the bytes stay to be read. It may see no more than 1,504.
    pub fn peek(&self, bytes: &mut [u8]) -> impl Future<Output = Result<usize>> {
        self.0.complete(|pipe| socket::peek(pipe, bytes))
    }

    /// Waits until a read would not wait: for bytes, the end of the stream or its failure.
    pub fn readable(&self) -> impl Future<Output = Result<()>> {
        self.0.complete(socket::readable)
    }

    /// Like [`read`](Self::read), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_read(&self, bytes: &mut [u8]) -> Result<usize> {
        self.0.attempt(|pipe| socket::read(pipe, bytes))
    }

    /// Like [`peek`](Self::peek), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_peek(&self, bytes: &mut [u8]) -> Result<usize> {
        self.0.attempt(|pipe| socket::peek(pipe, bytes))
    }

    /// How many bytes a read would give now. The stack may hold more.
    pub fn unread(&self) -> usize {
        self.0.pipe().readable()
    }

    /// Whether no bytes follow the [unread](Self::unread) ones, since the peer has sent its last or the
    /// connection has failed.
    pub fn peer_has_finished(&self) -> bool {
        self.0.pipe().peer_flags().contains(Flags::ENDED)
    }

    /// Whether a read would not wait. It never yields for the task's budget, and needs no task.
    ///
    /// Ready or not, the socket's next event of any kind wakes `context`, once. Only the waker of the latest
    /// call is kept.
    pub fn poll_read_ready(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll(Interest::Read, context, socket::readable)
    }

    /// Like [`poll_read_ready`](Self::poll_read_ready), for a write and with a waker of its own. Room is an
    /// event after this was pending, or after a [`try_write`](Self::try_write) that did not take all its bytes.
    pub fn poll_write_ready(&self, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll(Interest::Write, context, socket::writable)
    }

    /// Waits until a write would not wait.
    pub fn writable(&self) -> impl Future<Output = Result<()>> {
        self.0.complete_output(socket::writable)
    }

    /// Like [`write`](Self::write), but fails with [`Error::WouldBlock`] where that would wait.
    pub fn try_write(&self, bytes: &[u8]) -> Result<usize> {
        let written = self.0.attempt(|pipe| socket::write(pipe, bytes));
        if written == Err(Error::WouldBlock) || written.is_ok_and(|count| count < bytes.len()) {
            self.0.await_reading();
        }
        written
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

/// Options. Each holds for all that is written afterwards. Times are rounded up to whole seconds, and
/// are at most 9 hours.
impl TcpStream {
    /// With `false`, small writes wait while earlier ones are unacknowledged, as in Nagle's algorithm.
    /// The default is `true`.
    pub fn set_nodelay(&self, nodelay: bool) -> Result<()> {
        self.0.set_options(self.0.options().with_nodelay(nodelay));
        Ok(())
    }

    /// See [`set_nodelay`](Self::set_nodelay).
    pub fn nodelay(&self) -> bool {
        self.0.options().nodelay()
    }

    /// Sets the time to live of its packets, or their hop limit: from 1 to 255, and 64 by default.
    pub fn set_ttl(&self, ttl: u32) -> Result<()> {
        self.0.set_options(self.0.options().with_ttl(ttl)?);
        Ok(())
    }

    /// See [`set_ttl`](Self::set_ttl).
    pub fn ttl(&self) -> u32 {
        self.0.options().ttl().into()
    }

    /// Sets how long an idle connection may be silent before its peer is probed. With `None` it is never
    /// probed, and never times out while idle. The default is a quarter of its [`timeout`](Self::timeout).
    pub fn set_keepalive(&self, idle: Option<Duration>) -> Result<()> {
        self.0.set_options(self.0.options().with_keepalive(idle)?);
        Ok(())
    }

    /// See [`set_keepalive`](Self::set_keepalive).
    pub fn keepalive(&self) -> Option<Duration> {
        self.0.options().keepalive(self.timeout())
    }

    /// Sets how long the peer may be silent, while data or probes await its answer, before the connection
    /// fails with [`Error::TimedOut`]. The default is [the stack's](crate::stack::Builder::timeout).
    /// To limit one read or write, use [`rel4::time::timeout`].
    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        self.0.set_options(self.0.options().with_timeout(timeout)?);
        Ok(())
    }

    /// See [`set_timeout`](Self::set_timeout).
    pub fn timeout(&self) -> Duration {
        (self.0.options().timeout()).unwrap_or(self.0.default_timeout())
    }

    /// Sets how long the stream may take to close once it is dropped, after which it is reset. With zero,
    /// dropping it is an [`abort`](Self::abort). With `None`, the default, what was written is sent for as
    /// long as the peer answers. Dropping never waits.
    pub fn set_linger(&self, linger: Option<Duration>) -> Result<()> {
        self.0.set_options(self.0.options().with_linger(linger)?);
        Ok(())
    }

    /// See [`set_linger`](Self::set_linger).
    pub fn linger(&self) -> Option<Duration> {
        self.0.options().linger()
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
