//! A datagram as Ethernet frames.

use std::net::SocketAddrV4;

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, EthernetRepr,
    IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

/// The most that IPv4 can carry in one datagram.
pub const MAX_PAYLOAD: usize = u16::MAX as usize - IPV4_HEADER_LEN - UDP_HEADER_LEN;
const MTU: usize = 1500;

#[derive(Debug, PartialEq)]
pub struct Datagram<'a> {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
    pub payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// The datagram in a frame, if that holds a whole and undamaged one.
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let frame = EthernetFrame::new_checked(frame).ok();
        let frame = frame.filter(|frame| frame.ethertype() == EthernetProtocol::Ipv4)?;
        let ip = Ipv4Packet::new_checked(frame.payload()).ok()?;
        if ip.next_header() != IpProtocol::Udp || ip.more_frags() || ip.frag_offset() != 0 {
            return None;
        }
        let checksums = ChecksumCapabilities::default();
        let Ipv4Repr {
            src_addr, dst_addr, ..
        } = Ipv4Repr::parse(&ip, &checksums).ok()?;
        let udp = UdpPacket::new_checked(ip.payload()).ok()?;
        let ports = UdpRepr::parse(&udp, &src_addr.into(), &dst_addr.into(), &checksums).ok()?;
        Some(Self {
            from: SocketAddrV4::new(src_addr, ports.src_port),
            to: SocketAddrV4::new(dst_addr, ports.dst_port),
            payload: udp.payload(),
        })
    }

    /// The frames that take it from one of QEMU's addresses to `card`. `id` tells its fragments from
    /// those of other datagrams.
    pub fn frames(&self, card: EthernetAddress, id: u16) -> Vec<Vec<u8>> {
        let (src_addr, dst_addr) = (*self.from.ip(), *self.to.ip());
        let checksums = ChecksumCapabilities::default();
        let mut udp = vec![0; UDP_HEADER_LEN + self.payload.len()];
        let ports = UdpRepr {
            src_port: self.from.port(),
            dst_port: self.to.port(),
        };
        ports.emit(
            &mut UdpPacket::new_unchecked(&mut udp),
            &src_addr.into(),
            &dst_addr.into(),
            self.payload.len(),
            |payload| payload.copy_from_slice(self.payload),
            &checksums,
        );

        // It is what QEMU answers to ARP for the address.
        let [a, b, c, d] = src_addr.octets();
        let ethernet = EthernetRepr {
            src_addr: EthernetAddress([0x52, 0x55, a, b, c, d]),
            dst_addr: card,
            ethertype: EthernetProtocol::Ipv4,
        };
        let fragment = |(piece, offset): (&[u8], usize)| {
            let bytes = vec![0; ETHERNET_HEADER_LEN + IPV4_HEADER_LEN + piece.len()];
            let mut frame = EthernetFrame::new_unchecked(bytes);
            ethernet.emit(&mut frame);
            let mut ip = Ipv4Packet::new_unchecked(frame.payload_mut());
            let header = Ipv4Repr {
                src_addr,
                dst_addr,
                next_header: IpProtocol::Udp,
                payload_len: piece.len(),
                hop_limit: 64,
            };
            header.emit(&mut ip, &checksums);
            ip.set_ident(id);
            ip.set_dont_frag(false);
            ip.set_more_frags(offset + piece.len() < udp.len());
            ip.set_frag_offset(offset as u16);
            ip.fill_checksum();
            ip.payload_mut().copy_from_slice(piece);
            frame.into_inner()
        };
        let step = MTU - IPV4_HEADER_LEN;
        Vec::from_iter(udp.chunks(step).zip((0..).step_by(step)).map(fragment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn datagram(payload: &[u8]) -> Datagram<'_> {
        Datagram {
            from: "10.0.2.2:5".parse().unwrap(),
            to: "10.0.2.15:7".parse().unwrap(),
            payload,
        }
    }

    #[test]
    fn a_frame_that_is_cut_or_changed_gives_no_other_datagram() {
        let sent = datagram(b"hello");
        let [frame] = &sent.frames(EthernetAddress::BROADCAST, 1)[..] else {
            panic!("it fits in one frame");
        };
        assert_eq!(Datagram::parse(frame).as_ref(), Some(&sent));
        for index in 0..frame.len() {
            assert_eq!(Datagram::parse(&frame[..index]), None);
            for byte in 0..=255 {
                let mut changed = frame.clone();
                changed[index] = byte;
                assert!(Datagram::parse(&changed).is_none_or(|own| own == sent));
            }
        }
    }

    #[test]
    fn the_fragments_of_the_longest_datagram_add_up() {
        let payload = Vec::from_iter((0..MAX_PAYLOAD).map(|index| (index % 251) as u8));
        let frames = datagram(&payload).frames(EthernetAddress::BROADCAST, 9);
        let mut whole = Vec::new();
        for (index, frame) in frames.iter().enumerate() {
            let ip = Ipv4Packet::new_checked(&frame[ETHERNET_HEADER_LEN..]).unwrap();
            assert!(ip.verify_checksum() && usize::from(ip.total_len()) <= MTU);
            assert_eq!((ip.ident(), ip.frag_offset()), (9, whole.len() as u16));
            assert_eq!(ip.more_frags(), index + 1 < frames.len());
            assert_eq!(Datagram::parse(frame), None);
            whole.extend_from_slice(ip.payload());
        }
        assert!(whole[UDP_HEADER_LEN..] == payload);
    }
}
