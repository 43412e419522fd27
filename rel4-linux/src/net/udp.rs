//! UDP sockets.

use super::address::{self, Address};
use super::options::{Options, TIME_TO_LIVE};
use super::stack::{self, Notifier, network};
use super::{Received, Socket};
use crate::abi::*;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use crate::file::{READABLE, Stream, WRITABLE};
use crate::memory::buffers::Buffers;
use alloc::rc::Rc;
use core::cell::{Cell, OnceCell};
use core::net::SocketAddr;
use core::task::Poll;
use rel4_net::{Error, MAX_DATAGRAM, UdpSocket};

pub struct Udp {
    options: Options,
    socket: OnceCell<UdpSocket>,
    has_shut_reads: Cell<bool>,
    has_shut_writes: Cell<bool>,
    notifier: Notifier,
}

impl Udp {
    pub fn new(options: Options) -> Rc<Self> {
        Rc::new(Self {
            options,
            socket: OnceCell::new(),
            has_shut_reads: Cell::new(false),
            has_shut_writes: Cell::new(false),
            notifier: Notifier::default(),
        })
    }

    pub async fn bind(&self, address: SocketAddr) -> Result<()> {
        ensure(self.socket.get().is_none(), EINVAL)?;
        stack::check_local(address).await?;
        let socket = UdpSocket::bind_addr(&network().await?, address).await?;
        self.socket.set(socket).map_err(|_| EINVAL)?;
        self.apply_options();
        self.notifier.queue.notify(ALL_EVENTS);
        Ok(())
    }

    /// Gives it a port, if it has none.
    pub async fn bound(&self) -> Result<&UdpSocket> {
        let outcome = match self.socket.get() {
            Some(_) => Ok(()),
            None => self.bind(address::any(self.options.family)).await,
        };
        self.socket
            .get()
            .ok_or_else(|| outcome.err().unwrap_or(EINVAL))
    }

    pub async fn connect(&self, peer: &Address) -> Result<()> {
        ensure(*peer != Address::Unspecified, EOPNOTSUPP)?;
        let peer = peer.as_peer(self.options.family)?;
        Ok(self.bound().await?.connect(peer).await?)
    }

    /// Waits until a datagram that was sent over loopback has arrived, as it has at once on Linux.
    pub async fn await_arrival(&self, peer: Option<&Address>) -> Result<()> {
        let peer = match peer {
            Some(peer) => peer.as_peer(self.options.family)?,
            None => self.bound().await?.peer_addr()?,
        };
        match peer.ip().to_canonical().is_loopback() {
            true => stack::catch_up().await,
            false => Ok(()),
        }
    }

    pub fn send(&self, buffers: &mut Buffers, peer: Option<&Address>) -> Result<()> {
        ensure(buffers.left() <= MAX_DATAGRAM, EMSGSIZE)?;
        ensure(!self.has_shut_writes.get(), EPIPE)?;
        let (socket, bytes) = (
            self.socket.get().ok_or(EDESTADDRREQ)?,
            buffers.peek(MAX_DATAGRAM)?,
        );
        _ = socket.poll_write_ready(&mut self.notifier.context());
        let sent = match peer {
            Some(peer) => socket.try_send_to(&bytes, peer.as_peer(self.options.family)?),
            None => socket.try_send(&bytes),
        };
        sent.map_err(|error| Errno::from(error).replace(ENOTCONN, EDESTADDRREQ))?;
        buffers.skip(bytes.len());
        Ok(())
    }
}

impl Socket for Udp {
    fn options(&self) -> &Options {
        &self.options
    }

    fn receive(&self, buffers: &mut Buffers, peeks: bool) -> Result<Received> {
        let (socket, mut bytes) = (self.socket.get().ok_or(EAGAIN)?, [0; MAX_DATAGRAM]);
        let received = match peeks {
            true => socket.try_peek_from(&mut bytes),
            false => socket.try_recv_from(&mut bytes),
        };
        _ = socket.poll_read_ready(&mut self.notifier.context());
        let (length, sender) = match received {
            Err(Error::WouldBlock) if self.has_shut_reads.get() => return Ok(Received::default()),
            received => received?,
        };
        buffers.put(&bytes[..length])?;
        Ok(Received {
            sender: Some(Address::from_stack(Some(sender), self.options.family)),
            length: Some(length),
            ..Received::default()
        })
    }

    fn own_address(&self) -> Address {
        Address::from_stack(
            self.socket.get().map(UdpSocket::local_addr),
            self.options.family,
        )
    }

    fn peer_address(&self) -> Result<Address> {
        let peer = self.socket.get().ok_or(ENOTCONN)?.peer_addr()?;
        Ok(Address::from_stack(Some(peer), self.options.family))
    }

    fn shut_down(&self, reads: bool, writes: bool) -> Result<()> {
        self.has_shut_reads.update(|shut| shut || reads);
        self.has_shut_writes.update(|shut| shut || writes);
        self.notifier.queue.notify(ALL_EVENTS);
        self.peer_address().map(drop)
    }

    fn take_error(&self) -> Option<Errno> {
        let socket = self.socket.get().filter(|_| self.poll() & POLLERR != 0)?;
        socket.try_recv(&mut []).err().map(Errno::from)
    }

    fn apply_options(&self) {
        _ = (self.socket.get())
            .map(|socket| socket.set_ttl(self.options.number(TIME_TO_LIVE) as u32));
    }
}

impl Stream for Udp {
    fn read(&self, buffers: &mut Buffers) -> Result<()> {
        self.receive(buffers, false).map(drop)
    }

    fn write(&self, buffers: &mut Buffers) -> Result<()> {
        self.send(buffers, None)
    }

    fn poll(&self) -> u32 {
        let (Some(socket), task) = (self.socket.get(), &mut self.notifier.context()) else {
            return WRITABLE;
        };
        let read = match socket.poll_read_ready(task) {
            Poll::Ready(Ok(())) => READABLE,
            Poll::Ready(Err(_)) => POLLERR,
            Poll::Pending if self.has_shut_reads.get() => READABLE | POLLRDHUP,
            Poll::Pending => 0,
        };
        read | if socket.poll_write_ready(task).is_ready() {
            WRITABLE
        } else {
            0
        }
    }

    fn queue(&self) -> Option<&WaitQueue> {
        Some(&self.notifier.queue)
    }

    fn unread(&self) -> Result {
        let socket = self.socket.get().filter(|_| self.poll() & POLLIN != 0);
        let first = socket.and_then(|socket| socket.try_peek_from(&mut [0; MAX_DATAGRAM]).ok());
        Ok(first.map_or(0, |(length, _)| length))
    }

    fn time_limit(&self, is_write: bool) -> Option<u64> {
        self.options.time_limit(is_write)
    }

    fn name(&self) -> &'static str {
        "socket"
    }
}
