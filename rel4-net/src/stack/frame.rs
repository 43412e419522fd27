//! A first look at an Ethernet frame, to say where it goes. smoltcp checks it in full afterwards.

use core::net::{Ipv4Addr, SocketAddrV4};
use smoltcp::wire::{
    ArpPacket, EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket, UdpPacket,
};

/// What tells one TCP connection from the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow(u64);

impl Flow {
    pub fn new(peer: SocketAddrV4, port: u16) -> Self {
        Self(u64::from(peer.ip().to_bits()) << 32 | u64::from(peer.port()) << 16 | u64::from(port))
    }

    pub fn peer(self) -> SocketAddrV4 {
        SocketAddrV4::new(((self.0 >> 32) as u32).into(), (self.0 >> 16) as u16)
    }

    pub fn port(self) -> u16 {
        self.0 as u16
    }
}

pub enum Content {
    Tcp { flow: Flow, opens: bool },
    Udp { port: u16 },
    Arp,
}

pub fn content(frame: &[u8]) -> Option<Content> {
    let frame = EthernetFrame::new_checked(frame).ok()?;
    let packet = match frame.ethertype() {
        EthernetProtocol::Ipv4 => Ipv4Packet::new_checked(frame.payload()).ok()?,
        EthernetProtocol::Arp => return Some(Content::Arp),
        _ => return None,
    };
    match packet.next_header() {
        IpProtocol::Tcp => {
            let segment = TcpPacket::new_checked(packet.payload()).ok()?;
            let peer = SocketAddrV4::new(packet.src_addr(), segment.src_port());
            Some(Content::Tcp {
                flow: Flow::new(peer, segment.dst_port()),
                opens: segment.syn() && !segment.ack(),
            })
        }
        IpProtocol::Udp => {
            let port = UdpPacket::new_checked(packet.payload()).ok()?.dst_port();
            Some(Content::Udp { port })
        }
        _ => None,
    }
}

/// Whether a frame that this host sends is for the host itself.
pub fn is_for_sender(frame: &[u8]) -> bool {
    let frame = EthernetFrame::new_unchecked(frame);
    if frame.ethertype() != EthernetProtocol::Arp {
        return frame.dst_addr() == frame.src_addr();
    }
    let packet = ArpPacket::new_unchecked(frame.payload());
    packet.target_protocol_addr() == packet.source_protocol_addr()
}

pub fn is_unicast(address: Ipv4Addr) -> bool {
    !(address.is_unspecified() || address.is_broadcast() || address.is_multicast())
}
