//! A first look at an IP packet, to say where it goes. smoltcp checks it in full afterwards.

use crate::address::{is_unicast, widen};
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet};
use smoltcp::wire::{Icmpv4Packet, Icmpv6Packet};
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

/// What tells one TCP connection from the others. The ports come first, since they mostly decide.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    ports: u32,
    peer: u128,
    local: u128,
}

impl Flow {
    #[inline]
    pub fn new(local: SocketAddr, peer: SocketAddr) -> Self {
        let bits = |of: SocketAddr| u128::from_ne_bytes(widen(of.ip()).octets());
        Self {
            ports: u32::from(peer.port()) << 16 | u32::from(local.port()),
            peer: bits(peer),
            local: bits(local),
        }
    }

    fn address(bits: u128, port: u32) -> SocketAddr {
        SocketAddr::new(
            Ipv6Addr::from(bits.to_ne_bytes()).to_canonical(),
            port as u16,
        )
    }

    pub fn local(self) -> SocketAddr {
        Self::address(self.local, self.ports)
    }

    pub fn peer(self) -> SocketAddr {
        Self::address(self.peer, self.ports >> 16)
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.ports as u16 == port || (self.ports >> 16) as u16 == port
    }

    /// The same connection, as the peer sees it.
    pub fn reversed(self) -> Self {
        Self::new(self.peer(), self.local())
    }

    /// A segment to the peer, without data.
    pub fn segment(self, sequence: TcpSeqNumber, ack: Option<TcpSeqNumber>) -> TcpRepr<'static> {
        TcpRepr {
            src_port: self.local().port(),
            dst_port: self.peer().port(),
            control: TcpControl::None,
            seq_number: sequence,
            ack_number: ack,
            window_len: 0,
            window_scale: None,
            max_seg_size: None,
            sack_permitted: false,
            sack_ranges: [None; 3],
            timestamp: None,
            payload: &[],
        }
    }

    /// The packet that carries a segment to the peer.
    pub fn packet(self, segment: &TcpRepr) -> Vec<u8> {
        let (from, to) = (self.local().ip().into(), self.peer().ip().into());
        let header = IpRepr::new(from, to, IpProtocol::Tcp, segment.buffer_len(), 64);
        build(&header, |room| {
            let checksums = ChecksumCapabilities::default();
            segment.emit(&mut TcpPacket::new_unchecked(room), &from, &to, &checksums);
        })
    }
}

pub fn build(header: &IpRepr, fill: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut bytes = vec![0; header.buffer_len()];
    header.emit(&mut bytes[..], &ChecksumCapabilities::default());
    fill(&mut bytes[header.header_len()..]);
    bytes
}

pub struct Packet<'a> {
    pub bytes: &'a [u8],
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: IpProtocol,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if bytes.first()? >> 4 == 4 {
            let packet = Ipv4Packet::new_checked(bytes).ok()?;
            return Some(Self {
                bytes,
                source: packet.src_addr().into(),
                destination: packet.dst_addr().into(),
                protocol: packet.next_header(),
                payload: packet.payload(),
            });
        }
        let packet = Ipv6Packet::new_checked(bytes).ok()?;
        let (source, destination) = (packet.src_addr(), packet.dst_addr());
        // Such an address would pass for one of IPv4.
        let is_mapped = source.to_ipv4_mapped().or(destination.to_ipv4_mapped());
        (packet.version() == 6 && is_mapped.is_none()).then(|| Self {
            bytes,
            source: source.into(),
            destination: destination.into(),
            protocol: packet.next_header(),
            payload: packet.payload(),
        })
    }

    /// For TCP and UDP, whose headers both start with the ports.
    #[inline(always)]
    pub fn flow(&self) -> Option<Flow> {
        let &[a, b, c, d] = self.payload.first_chunk()?;
        let peer = SocketAddr::new(self.source, u16::from_be_bytes([a, b]));
        let local = SocketAddr::new(self.destination, u16::from_be_bytes([c, d]));
        Some(Flow::new(local, peer))
    }

    /// Whether it claims to be the first segment of a connection.
    #[inline]
    pub fn is_syn(&self) -> bool {
        const FLAGS: usize = 13;
        const SYN: u8 = 0x02;
        const ACK: u8 = 0x10;
        (self.payload.get(FLAGS)).is_some_and(|flags| flags & (SYN | ACK) == SYN)
    }

    fn has_good_header(&self) -> bool {
        let is_whole = |packet: Ipv4Packet<_>| {
            packet.verify_checksum() && !packet.more_frags() && packet.frag_offset() == 0
        };
        is_unicast(self.source)
            && (self.source.is_ipv6() || is_whole(Ipv4Packet::new_unchecked(self.bytes)))
    }

    /// Its TCP segment, checked in full.
    pub fn segment(&self) -> Option<TcpRepr<'a>> {
        let packet = TcpPacket::new_checked(self.payload).ok()?;
        let (from, to) = (self.source.into(), self.destination.into());
        let segment = TcpRepr::parse(&packet, &from, &to, &ChecksumCapabilities::default());
        segment.ok().filter(|_| self.has_good_header())
    }

    /// If it is ICMP's "port unreachable" about a datagram, that datagram's flow.
    pub fn refused_flow(&self) -> Option<Flow> {
        let (kind, quoted) = (self.payload.first_chunk()?, self.payload.get(8..)?);
        let (source, destination, protocol, header) = match (self.source, self.destination, kind) {
            (IpAddr::V4(_), _, [3, 3])
                if quoted.len() >= IPV4_HEADER_LEN
                    && Icmpv4Packet::new_unchecked(self.payload).verify_checksum() =>
            {
                let of = Ipv4Packet::new_unchecked(quoted);
                let header = usize::from(of.header_len());
                (
                    of.src_addr().into(),
                    of.dst_addr().into(),
                    of.next_header(),
                    header,
                )
            }
            (IpAddr::V6(from), IpAddr::V6(to), [1, 4])
                if quoted.len() >= IPV6_HEADER_LEN
                    && Icmpv6Packet::new_unchecked(self.payload).verify_checksum(&from, &to) =>
            {
                let of = Ipv6Packet::new_unchecked(quoted);
                (
                    of.src_addr().into(),
                    of.dst_addr().into(),
                    of.next_header(),
                    IPV6_HEADER_LEN,
                )
            }
            _ => return None,
        };
        let datagram = Packet {
            bytes: quoted,
            source,
            destination,
            protocol,
            payload: quoted.get(header..)?,
        };
        let is_good = protocol == IpProtocol::Udp && self.has_good_header();
        datagram.flow().filter(|_| is_good).map(Flow::reversed)
    }
}

/// Of a packet that this host has made.
#[inline]
pub fn destination(bytes: &[u8]) -> IpAddr {
    match bytes[0] >> 4 {
        4 => Ipv4Packet::new_unchecked(bytes).dst_addr().into(),
        _ => Ipv6Packet::new_unchecked(bytes).dst_addr().into(),
    }
}
