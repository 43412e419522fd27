//! A first look at an IP packet, to say where it goes, and the few packets that smoltcp does not make.

use crate::address::{is_unicast, widen};
use alloc::vec;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{EthernetProtocol, Icmpv4Packet, Icmpv6Packet};
use smoltcp::wire::{IPV4_HEADER_LEN, IPV6_HEADER_LEN, IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet};
use smoltcp::wire::{TcpControl, TcpPacket, TcpRepr, TcpSeqNumber};

/// An address of either version as a number, which is quicker to load and to compare.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(u128);

impl Host {
    /// From the 4 or 16 bytes of a header.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        const MAPPED: u128 = u128::from_le_bytes(Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().octets());
        Self(match bytes.try_into() {
            Ok(v4) => MAPPED | u128::from(u32::from_le_bytes(v4)) << 96,
            Err(_) => bytes.try_into().map_or(0, u128::from_le_bytes),
        })
    }

    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0.to_le_bytes()).to_canonical()
    }
}

/// What tells one TCP connection from the others. The ports come first, since they mostly decide.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Flow {
    /// As a header has them.
    ports: u32,
    peer: Host,
    local: Host,
}

impl Flow {
    pub fn new(local: SocketAddr, peer: SocketAddr) -> Self {
        let host = |of: SocketAddr| Host::read(&widen(of.ip()).octets());
        let ([a, b], [c, d]) = (peer.port().to_be_bytes(), local.port().to_be_bytes());
        Self {
            ports: u32::from_le_bytes([a, b, c, d]),
            peer: host(peer),
            local: host(local),
        }
    }

    /// The peer's, and this host's.
    fn ports(&self) -> [u16; 2] {
        [self.ports as u16, (self.ports >> 16) as u16].map(u16::swap_bytes)
    }

    pub fn local(self) -> SocketAddr {
        SocketAddr::new(self.local.ip(), self.ports()[1])
    }

    pub fn peer(self) -> SocketAddr {
        SocketAddr::new(self.peer.ip(), self.ports()[0])
    }

    /// Whether both ends are this host's. A connection to one of its addresses comes from that address.
    #[inline]
    pub fn is_internal(&self) -> bool {
        self.peer == self.local
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.ports().contains(&port)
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
    pub header: &'a [u8],
    /// The part of the header that has the source, and then the destination.
    pub addresses: &'a [u8],
    pub protocol: IpProtocol,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut packet, length) = Self::parse_header(bytes)?;
        packet.payload = bytes.get(packet.header.len()..length)?;
        Some(packet)
    }

    /// Takes all that follows the header as the payload, and returns the length that the header claims.
    #[inline(always)]
    fn parse_header(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let (header, addresses, protocol, length) = match bytes.first()? >> 4 {
            4 => {
                let of = Ipv4Packet::new_unchecked(bytes.first_chunk::<IPV4_HEADER_LEN>()?);
                let header = Some(of.header_len().into()).filter(|&it| it >= IPV4_HEADER_LEN)?;
                (
                    header,
                    &bytes[12..20],
                    of.next_header(),
                    of.total_len().into(),
                )
            }
            6 => {
                let of = Ipv6Packet::new_unchecked(bytes.first_chunk::<IPV6_HEADER_LEN>()?);
                // Such an address would pass for one of IPv4.
                if (of
                    .src_addr()
                    .to_ipv4_mapped()
                    .or(of.dst_addr().to_ipv4_mapped()))
                .is_some()
                {
                    return None;
                }
                (
                    IPV6_HEADER_LEN,
                    &bytes[8..40],
                    of.next_header(),
                    of.total_len(),
                )
            }
            _ => return None,
        };
        let (header, payload) = bytes.split_at_checked(header)?;
        let packet = Self {
            bytes,
            header,
            addresses,
            protocol,
            payload,
        };
        Some((packet, length))
    }

    #[inline(always)]
    pub fn is_ipv4(&self) -> bool {
        self.addresses.len() == 8
    }

    #[inline(always)]
    fn hosts(&self) -> (Host, Host) {
        let read = |(source, destination)| (Host::read(source), Host::read(destination));
        match self.is_ipv4() {
            true => read(self.addresses.split_at(4)),
            false => read(self.addresses.split_at(16)),
        }
    }

    pub fn source(&self) -> IpAddr {
        self.hosts().0.ip()
    }

    pub fn destination(&self) -> IpAddr {
        self.hosts().1.ip()
    }

    /// For TCP and UDP, whose headers both start with the ports.
    #[inline(always)]
    pub fn flow(&self) -> Option<Flow> {
        let (ports, (peer, local)) = (
            u32::from_le_bytes(*self.payload.first_chunk()?),
            self.hosts(),
        );
        Some(Flow { ports, peer, local })
    }

    /// Whether it claims to be the first segment of a connection.
    #[inline]
    pub fn is_syn(&self) -> bool {
        const FLAGS: usize = 13;
        const SYN: u8 = 0x02;
        const ACK: u8 = 0x10;
        (self.payload.get(FLAGS)).is_some_and(|flags| flags & (SYN | ACK) == SYN)
    }

    /// Whether it is no fragment, and comes from one host.
    fn is_plain(&self) -> bool {
        let is_whole = |of: Ipv4Packet<_>| !of.more_frags() && of.frag_offset() == 0;
        is_unicast(self.source())
            && (!self.is_ipv4() || is_whole(Ipv4Packet::new_unchecked(self.bytes)))
    }

    /// Its TCP segment, checked in all but its checksum.
    pub fn segment(&self) -> Option<TcpRepr<'a>> {
        let packet = TcpPacket::new_checked(self.payload).ok()?;
        let (from, to) = (self.source().into(), self.destination().into());
        let segment = TcpRepr::parse(&packet, &from, &to, &ChecksumCapabilities::ignored());
        segment.ok().filter(|_| self.is_plain())
    }

    /// If it is ICMP's "port unreachable" about a datagram, that datagram's flow.
    pub fn refused_flow(&self) -> Option<Flow> {
        let (datagram, _) = Self::parse_header(self.payload.get(8..)?)?;
        let is_refusal = match (
            self.source(),
            self.destination(),
            self.payload.first_chunk()?,
        ) {
            (IpAddr::V4(_), _, [3, 3]) => {
                Icmpv4Packet::new_unchecked(self.payload).verify_checksum()
            }
            (IpAddr::V6(from), IpAddr::V6(to), [1, 4]) => {
                Icmpv6Packet::new_unchecked(self.payload).verify_checksum(&from, &to)
            }
            _ => false,
        };
        let is_good = is_refusal && datagram.protocol == IpProtocol::Udp && self.is_plain();
        datagram.flow().filter(|_| is_good).map(Flow::reversed)
    }
}

/// Of a packet that this host has made, with the protocol that frames it.
#[inline(always)]
pub fn destination(bytes: &[u8]) -> (Host, EthernetProtocol) {
    match bytes[0] >> 4 {
        4 => (Host::read(&bytes[16..20]), EthernetProtocol::Ipv4),
        _ => (Host::read(&bytes[24..40]), EthernetProtocol::Ipv6),
    }
}
