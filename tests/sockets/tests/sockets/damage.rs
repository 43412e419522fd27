//! Frames that are cut short or garbled.

use crate::lan::{Lan, Peer, Segment};
use crate::{Host, builder, ping};
use core::net::Ipv6Addr;
use rel4_net::{Result, TcpListener, UdpSocket};
use smoltcp::wire::{ETHERNET_HEADER_LEN, IPV4_HEADER_LEN, Icmpv4Packet, Ipv4Packet};
use smoltcp::wire::{IpProtocol, NdiscRepr, TcpControl};

#[rel4::test]
async fn no_damage_to_a_frame_ends_the_stack() -> Result<()> {
    let own = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 15);
    let other = Ipv6Addr::from_bits(own.to_bits() + 1);
    let host = Host::start(builder().ipv6_address(own, 64).allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let _listener = TcpListener::bind_addr(&host.network, (Ipv6Addr::UNSPECIFIED, 7)).await?;
    let _socket = UdpSocket::bind_addr(&host.network, (Ipv6Addr::UNSPECIFIED, 7)).await?;
    let (old, mut new) = (Peer::new(20, 4000, 7), Peer::new(0, 4000, 7));
    (new.address, new.server) = ((other, 4000).into(), (own, 7).into());
    let solicitation = NdiscRepr::NeighborSolicit {
        target_addr: own,
        lladdr: Some(crate::lan::hardware_address(other).into()),
    };
    let mut frames = alloc::vec![lan.ndisc(other, own, solicitation)];
    for peer in [old, new] {
        let (from, to) = (peer.address, peer.server);
        frames.extend([
            peer.frame(lan, TcpControl::Syn, &[]),
            lan.udp(from, to, b""),
        ]);
        for protocol in [IpProtocol::Icmp, IpProtocol::Icmpv6, IpProtocol::HopByHop] {
            frames.push(lan.ip(from.ip(), to.ip(), protocol, &[]));
        }
    }
    for frame in frames {
        for index in 0..frame.len() {
            lan.inject(frame[..index].into()).await?;
            for byte in [0, 0xff] {
                let mut damaged = frame.clone();
                damaged[index] = byte;
                lan.inject(damaged).await?;
            }
        }
    }
    let (near, far) = host.pair().await?;
    ping(&near, &far).await
}

#[rel4::test]
async fn checksums_are_checked_and_made_for_every_length() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let mut peer = Peer::new(20, 4000, host.listener.port());
    peer.connect(lan).await?;
    let (stream, _) = host.listener.accept().await?;
    for length in (1..=20).chain([1401]) {
        let (mut bytes, sent) = ([0; 1401], &[0xff; 1401][..length]);
        let mut frame = peer.frame(lan, TcpControl::None, sent);
        if length % 3 == 0 {
            add_options(&mut frame);
        }
        for index in [ETHERNET_HEADER_LEN + 1, frame.len() - 1] {
            let mut damaged = frame.clone();
            damaged[index] ^= 1;
            lan.inject(damaged).await?;
        }
        assert!(stream.try_read(&mut bytes).is_err());
        lan.inject(frame).await?;
        assert_eq!(stream.read(&mut bytes).await, Ok(length));
        stream.write_all(sent).await?;
        let is_echo = |of: &Segment| of.segment_len() == length;
        let echo = lan.find(|sent| peer.pick(sent).filter(is_echo)).await?;
        peer.sequence += length;
        peer.acknowledged = Some(echo.seq_number() + length);
    }

    lan.inject(lan.udp(peer.address, peer.server, b"?")).await?;
    let error = lan.next_for(IpProtocol::Icmp, peer.address.ip()).await?;
    let error = Icmpv4Packet::new_unchecked(&error.payload);
    assert!(error.verify_checksum() && Ipv4Packet::new_unchecked(error.data()).verify_checksum());
    Ok(())
}

/// Four of the option that does nothing.
fn add_options(frame: &mut alloc::vec::Vec<u8>) {
    let end = ETHERNET_HEADER_LEN + IPV4_HEADER_LEN;
    frame.splice(end..end, [1; 4]);
    let mut packet = Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER_LEN..]);
    packet.set_header_len(packet.header_len() + 4);
    packet.set_total_len(packet.total_len() + 4);
    packet.fill_checksum();
}
