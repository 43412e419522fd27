//! IPv6, and sockets that are bound to one address.

use crate::lan::{Lan, Peer, hardware_address};
use crate::{ADDRESS, Host, builder, ping, receive, send};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use futures_util::future::try_join;
use rel4::time::{Duration, sleep};
use rel4_net::{Error, MAX_DATAGRAM, Network, Result, TcpListener, TcpStream, UdpSocket};
use smoltcp::wire::{Icmpv6Packet, IpProtocol, NdiscRepr, TcpControl};
use smoltcp::wire::{NdiscPrefixInfoFlags, NdiscPrefixInformation, NdiscRouterFlags};

const ANY: Ipv6Addr = Ipv6Addr::UNSPECIFIED;
const ROUTER: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 2);

const fn site(subnet: u16, host: u16) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, subnet, 0, 0, 0, host)
}

async fn address_in(network: &Network, prefix: Ipv6Addr) -> Result<Option<Ipv6Addr>> {
    Ok(network
        .addresses()
        .await?
        .into_iter()
        .find_map(|own| match own {
            IpAddr::V6(own) if own.segments()[..4] == prefix.segments()[..4] => Some(own),
            _ => None,
        }))
}

#[rel4::test]
async fn a_listener_for_both_versions_serves_every_address() -> Result<()> {
    let host = Host::start(builder().ipv6_address(site(0, 15), 64)).await?;
    let listener = TcpListener::bind_addr(&host.network, (ANY, 80)).await?;
    let mut addresses = host.network.addresses().await?;
    assert_eq!(addresses.len(), 3);
    addresses.extend([
        IpAddr::from(Ipv4Addr::LOCALHOST),
        Ipv6Addr::LOCALHOST.into(),
    ]);
    for address in addresses {
        let near = TcpStream::connect_addr(&host.network, (address, 80)).await?;
        let (far, peer) = listener.accept_addr().await?;
        assert_eq!(
            (peer, far.local_addr()),
            (near.local_addr(), (address, 80).into())
        );
        let write = async move { send(&near, 0..10_000).await };
        assert_eq!(try_join(write, receive(&far, 0)).await?.1, 10_000);
    }

    // The others hear only their own version, or their own address.
    let connect = |to: SocketAddr| TcpStream::connect_addr(&host.network, to);
    let refused = connect((site(0, 15), host.listener.port()).into()).await;
    assert_eq!(refused.err(), Some(Error::Refused));
    let inner = TcpListener::bind_addr(&host.network, (Ipv4Addr::LOCALHOST, 81)).await?;
    assert_eq!(
        connect((ADDRESS, 81).into()).await.err(),
        Some(Error::Refused)
    );
    ping(
        &connect(inner.local_addr()).await?,
        &inner.accept().await?.0,
    )
    .await?;
    let foreign = TcpListener::bind_addr(&host.network, (site(0, 16), 82)).await;
    assert_eq!(foreign.err(), Some(Error::Unaddressable));
    Ok(())
}

#[rel4::test]
async fn datagrams_of_both_versions_share_a_socket() -> Result<()> {
    let host = Host::start(builder()).await?;
    let both = UdpSocket::bind_addr(&host.network, (ANY, 7)).await?;
    let mut bytes = [0; MAX_DATAGRAM];
    for (address, most) in [
        (IpAddr::from(ADDRESS), 1472),
        (Ipv6Addr::LOCALHOST.into(), 1452),
    ] {
        both.send_to_addr(&bytes[..most], (address, 7)).await?;
        assert_eq!(
            both.recv_from_addr(&mut bytes).await,
            Ok((most, (address, 7).into()))
        );
    }
    let too_large = both
        .send_to_addr(&bytes[..1453], (Ipv6Addr::LOCALHOST, 7))
        .await;
    assert!(matches!(
        too_large,
        Err(Error::System(rel4::Error::TooLarge { .. }))
    ));
    let old = UdpSocket::bind(&host.network, 0).await?;
    assert_eq!(
        old.try_send_to(b"", (Ipv6Addr::LOCALHOST, 7)),
        Err(Error::Unaddressable)
    );
    both.connect((Ipv6Addr::LOCALHOST, 9)).await?;
    both.send(b"").await?;
    assert_eq!(both.recv(&mut []).await, Err(Error::Refused));
    Ok(())
}

#[rel4::test]
async fn qemus_router_gives_a_prefix() -> Result<()> {
    let host = Host::start(builder()).await?;
    let prefix = Ipv6Addr::new(0xfec0, 0, 0, 0, 0, 0, 0, 0);
    while address_in(&host.network, prefix).await?.is_none() {
        sleep(Duration::from_millis(2)).await;
    }
    Ok(())
}

fn advertisement(prefix: Ipv6Addr, prefix_len: u8, millis: u64) -> NdiscRepr<'static> {
    let lifetime = smoltcp::time::Duration::from_millis(millis);
    NdiscRepr::RouterAdvert {
        hop_limit: 64,
        flags: NdiscRouterFlags::empty(),
        router_lifetime: lifetime,
        reachable_time: lifetime,
        retrans_time: lifetime,
        lladdr: None,
        mtu: None,
        prefix_info: Some(NdiscPrefixInformation {
            prefix_len,
            flags: NdiscPrefixInfoFlags::all(),
            valid_lifetime: lifetime,
            preferred_lifetime: lifetime,
            prefix,
        }),
    }
}

#[rel4::test]
async fn advertised_addresses_reach_the_link_and_beyond_until_they_expire() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let (lan, network) = (&mut Lan::tap().await?, &host.network);
    let beyond = TcpStream::connect_addr(network, (site(9, 1), 80)).await;
    assert_eq!(beyond.err(), Some(Error::Unaddressable));
    let everyone = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
    for (from, message) in [
        (ROUTER, advertisement(site(2, 0), 200, 3_600_000)),
        (ROUTER, advertisement(everyone, 64, 3_600_000)),
        (site(1, 2), advertisement(site(3, 0), 64, 3_600_000)),
        (ROUTER, advertisement(site(4, 0), 64, 1000)),
        (ROUTER, advertisement(site(1, 0), 64, 3_600_000)),
        (ROUTER, advertisement(site(1, 0), 64, 0)),
        (ROUTER, advertisement(site(5, 0), 64, 3_600_000)),
    ] {
        lan.inject(lan.ndisc(from, everyone, message)).await?;
    }
    while address_in(network, site(4, 0)).await?.is_some() {
        sleep(Duration::from_millis(50)).await;
    }
    // That of IPv4, the link-local one, and two more.
    assert_eq!(network.addresses().await?.len(), 4);
    let own = address_in(network, site(1, 0)).await?.unwrap();

    let ask = NdiscRepr::NeighborSolicit {
        target_addr: own,
        lladdr: None,
    };
    lan.inject(lan.ndisc(site(1, 20), own, ask)).await?;
    let answer = lan.next_for(IpProtocol::Icmpv6, site(1, 20)).await?;
    let answer = NdiscRepr::parse(&Icmpv6Packet::new_unchecked(&answer.payload)).unwrap();
    let expected = Some(lan.hardware_address.into());
    assert!(matches!(answer, NdiscRepr::NeighborAdvert { lladdr, .. } if lladdr == expected));

    let listener = TcpListener::bind_addr(network, (own, 80)).await?;
    for (address, next_hop) in [(site(1, 21), site(1, 21)), (site(9, 22), ROUTER)] {
        let mut peer = Peer::new(0, 4000, 80);
        (peer.address, peer.server) = ((address, 4000).into(), listener.local_addr());
        peer.connect(lan).await?;
        listener.accept_addr().await?.0.write_all(b"hello").await?;
        let sent = lan.find(|sent| Some((sent.next_hop, peer.pick(sent)?)));
        let (sent_to, segment) = sent.await?;
        assert_eq!(sent_to, hardware_address(next_hop));
        assert!(segment.into_inner().ends_with(b"hello"));
    }
    Ok(())
}

#[rel4::test]
async fn loopback_addresses_do_not_count_from_the_link() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let socket = UdpSocket::bind(&host.network, 7).await?;
    let listener = TcpListener::bind_addr(&host.network, (Ipv4Addr::LOCALHOST, 7)).await?;
    let (mut peer, inner) = (Peer::new(20, 4000, 7), listener.local_addr());
    let outer = core::mem::replace(&mut peer.server, inner);
    peer.send(lan, TcpControl::Syn, &[]).await?;
    assert_eq!(host.network.status().await?.sockets, 3);
    for (from, to) in [(peer.address, inner), (inner, outer), (outer, outer)] {
        lan.inject(lan.udp(from, to, b"bad")).await?;
    }
    lan.inject(lan.udp(peer.address, outer, b"good")).await?;
    assert_eq!(socket.recv(&mut [0; 8]).await, Ok(4));
    Ok(())
}
