//! The loopback addresses, and connections from a chosen address.

use crate::{ADDRESS, Host, builder, ping};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use rel4_net::{Error, Result, TcpListener, TcpStream, UdpSocket};

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
const ANY_V4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const ANY_V6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

#[rel4::test]
async fn streams_and_datagrams_go_through_both_loopback_addresses() -> Result<()> {
    let host = Host::start(builder()).await?;
    for (bound, own) in [(V4, V4), (ANY_V4, V4), (ANY_V6, V4), (V6, V6), (ANY_V6, V6)] {
        let listener = TcpListener::bind_addr(&host.network, (bound, 0)).await?;
        let near = TcpStream::connect_addr(&host.network, (own, listener.port())).await?;
        let (far, peer) = listener.accept_addr().await?;
        assert_eq!((peer, peer.ip()), (near.local_addr(), own));
        ping(&near, &far).await?;
        ping(&far, &near).await?;

        let server = UdpSocket::bind_addr(&host.network, (bound, 0)).await?;
        let client = UdpSocket::bind_addr(&host.network, (bound, 0)).await?;
        client.connect((own, server.port())).await?;
        assert_eq!(client.local_addr().ip(), own);
        client.send(b"ask").await?;
        let (count, sender) = server.recv_from_addr(&mut [0; 8]).await?;
        assert_eq!((count, sender), (3, client.local_addr()));
        server.send_to_addr(b"reply", sender).await?;
        assert_eq!(client.recv(&mut [0; 8]).await?, 5);
    }
    Ok(())
}

#[rel4::test]
async fn a_connection_comes_from_the_address_that_was_asked_for() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (port, own) = (host.listener.port(), IpAddr::from(ADDRESS));
    let connect = |local: (IpAddr, u16), peer: (IpAddr, u16)| {
        TcpStream::connect_from(&host.network, local.into(), peer.into())
    };
    for (local, peer, seen) in [
        ((ANY_V4, 700), V4, V4),
        ((own, 701), V4, own),
        ((V4, 0), own, V4),
    ] {
        let near = connect(local, (peer, port)).await?;
        let (far, from) = host.listener.accept_addr().await?;
        let own_port = if local.1 == 0 { from.port() } else { local.1 };
        assert_eq!(
            [from, near.local_addr()],
            [SocketAddr::new(seen, own_port); 2]
        );
        ping(&near, &far).await?;
        let again = connect((seen, own_port), (peer, port)).await;
        assert_eq!(again.err(), Some(Error::PortInUse));
    }
    let refusals = [
        ((V4, port), (V4, 9), Error::PortInUse),
        ((V4, 9), (V4, 9), Error::PortInUse),
        ((V6, 0), (V4, port), Error::Unaddressable),
        ((ANY_V4, 0), (V6, port), Error::Unaddressable),
        ((V4, 702), (V4, 9), Error::Refused),
    ];
    for (local, peer, error) in refusals {
        assert_eq!(connect(local, peer).await.err(), Some(error), "{local:?}");
    }
    Ok(())
}
