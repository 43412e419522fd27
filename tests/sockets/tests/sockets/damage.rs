//! Frames that are cut short or garbled.

use crate::lan::{Lan, Peer};
use crate::{Host, builder, ping};
use core::net::Ipv6Addr;
use rel4_net::{Result, TcpListener, UdpSocket};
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
