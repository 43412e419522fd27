//! A UDP socket: moving datagrams between its pipe and smoltcp.

use super::NEVER;
use super::wire::{SingleSocket, Wire};
use crate::protocol::{MAX_DATAGRAM, Record};
use crate::window::Pipe;
use alloc::vec;
use core::net::SocketAddrV4;
use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, SendError, Socket};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::IpAddress;

/// smoltcp holds a datagram until its neighbour answers, and those behind it. It gets this long.
const SEND_TIMEOUT: Duration = Duration::from_secs(3);
/// The most datagrams that one visit sends, however fast the application writes.
const BURST: usize = 256;

pub struct Datagrams {
    pub udp: SingleSocket<Socket<'static>>,
    pub port: u16,
    /// When the datagram that smoltcp holds is dropped.
    expiry: Instant,
    /// When a socket that has been closed goes, whatever its pipe claims to hold.
    linger_until: Instant,
}

impl Datagrams {
    pub fn new(port: u16) -> Self {
        Self {
            udp: Self::bind(port),
            port,
            expiry: NEVER,
            linger_until: NEVER,
        }
    }

    fn bind(port: u16) -> SingleSocket<Socket<'static>> {
        let buffer =
            |count, bytes| PacketBuffer::new(vec![PacketMetadata::EMPTY; count], vec![0; bytes]);
        let mut udp = Socket::new(buffer(64, 24 << 10), buffer(1, MAX_DATAGRAM));
        udp.bind(port).expect("the port is not 0");
        SingleSocket::new(udp)
    }

    /// For a socket that has been closed: whether what was written has had its chance to be sent.
    pub fn is_drained(&mut self, pipe: &Pipe, now: Instant) -> bool {
        self.linger_until = self.linger_until.min(now + SEND_TIMEOUT);
        now >= self.linger_until || (self.expiry == NEVER && pipe.peek_record().is_none())
    }

    /// Does what can be done, and returns when to come again.
    pub fn serve(&mut self, pipe: &Pipe, wire: &mut Wire) -> Instant {
        let udp = self.udp.get();
        while let Ok((bytes, sender)) = udp.peek() {
            let IpAddress::Ipv4(address) = sender.endpoint.addr;
            let peer = SocketAddrV4::new(address, sender.endpoint.port);
            if !pipe.write_record(Record::new(peer, bytes.len()), bytes) {
                break;
            }
            _ = udp.recv();
        }
        if wire.now >= self.expiry {
            self.udp = Self::bind(self.port);
        }
        for _ in 0..BURST {
            let due = wire.transmit(&mut self.udp.set);
            let udp = self.udp.get();
            if !udp.can_send() {
                self.expiry = self.expiry.min(wire.now + SEND_TIMEOUT);
                return due.min(self.expiry);
            }
            self.expiry = NEVER;
            let Some(record) = pipe.peek_record() else {
                return NEVER;
            };
            match udp.send(record.value(), record.peer()) {
                Ok(room) => pipe.read_datagram(record, room),
                Err(SendError::Unaddressable | SendError::BufferFull) => {
                    pipe.read_datagram(record, &mut [])
                }
            };
        }
        wire.now
    }
}
