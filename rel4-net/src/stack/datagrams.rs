//! A UDP socket: moving datagrams between its pipe and smoltcp.

use super::NEVER;
use super::packet::Flow;
use super::wire::{SingleSocket, Wire};
use crate::address::{can_reach, covers};
use crate::protocol::{MAX_DATAGRAM, Record};
use crate::window::Pipe;
use alloc::vec;
use core::net::{IpAddr, SocketAddr};
use smoltcp::socket::udp::{PacketBuffer, PacketMetadata, Socket, UdpMetadata};
use smoltcp::time::{Duration, Instant};

/// A socket that has been closed has this long to send what its pipe claims to hold.
const LINGER: Duration = Duration::from_secs(3);
/// The most datagrams that one visit sends, however fast the application writes.
const BURST: usize = 256;

pub struct Datagrams {
    pub udp: SingleSocket<Socket<'static>>,
    pub local: SocketAddr,
    /// The only one that it hears, once it is connected.
    pub peer: Option<SocketAddr>,
    /// That peer has refused a datagram, and the application has yet to be told.
    is_refused: bool,
    linger_until: Instant,
}

impl Datagrams {
    pub fn new(local: SocketAddr) -> Self {
        let buffer =
            |count, bytes| PacketBuffer::new(vec![PacketMetadata::EMPTY; count], vec![0; bytes]);
        let mut udp = Socket::new(buffer(64, 25 << 10), buffer(1, MAX_DATAGRAM));
        udp.bind(local.port()).expect("the port is not 0");
        Self {
            udp: SingleSocket::new(udp),
            local,
            peer: None,
            is_refused: false,
            linger_until: NEVER,
        }
    }

    pub fn accepts(&self, flow: Flow) -> bool {
        covers(self.local.ip(), flow.local().ip())
            && self.peer.is_none_or(|peer| peer == flow.peer())
    }

    pub fn note_refusal(&mut self, flow: Flow) {
        self.is_refused |= self.peer == Some(flow.peer());
    }

    /// The address that it sends from to `peer`.
    pub fn source_for(&self, peer: IpAddr, wire: &Wire) -> Option<IpAddr> {
        let (bound, addresses) = (self.local.ip(), wire.addresses());
        match bound {
            _ if peer.is_unspecified() || !can_reach(bound, peer) => None,
            _ if bound.is_unspecified() => addresses.source_for(peer),
            _ if bound.is_loopback() => addresses.has(peer).then_some(bound),
            _ => addresses.has(bound).then_some(bound),
        }
    }

    /// For a socket that has been closed: whether what was written has had its chance to be sent.
    pub fn is_drained(&mut self, pipe: &Pipe, now: Instant) -> bool {
        self.linger_until = self.linger_until.min(now + LINGER);
        now >= self.linger_until || (self.udp.get().can_send() && pipe.readable() < Record::BYTES)
    }

    /// Does what can be done, and returns when to come again.
    pub fn serve(&mut self, pipe: &Pipe, wire: &mut Wire) -> Instant {
        let udp = self.udp.get();
        while let Ok((bytes, sender)) = udp.peek() {
            if !pipe.write_record(Record::new(sender.endpoint.into(), bytes.len()), bytes) {
                break;
            }
            _ = udp.recv();
        }
        if let Some(peer) = self.peer.filter(|_| self.is_refused) {
            self.is_refused = !pipe.write_record(Record::refusal(peer), &[]);
        }
        for _ in 0..BURST {
            let due = wire.transmit(&mut self.udp.set, wire.now());
            if !self.udp.get().can_send() {
                return due;
            }
            let Some(record) = pipe.peek_record::<Record>() else {
                return NEVER;
            };
            if wire.ethernet.link.is_crowded()
                && wire.addresses().has(record.peer().ip())
                && !wire.ethernet.link.take_turn()
            {
                break;
            }
            if let Some(source) = self.source_for(record.peer().ip(), wire) {
                let mut to = UdpMetadata::from(record.peer());
                to.local_address = Some(source.into());
                let udp = self.udp.get();
                udp.set_hop_limit(Some(pipe.peer_options().ttl()));
                if let Ok(room) = udp.send(record.length(), to) {
                    pipe.peek_datagram(record, room);
                }
            }
            pipe.skip_datagram(record);
        }
        wire.now()
    }
}
