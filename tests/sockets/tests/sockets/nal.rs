//! Sockets through the traits of `embedded-nal-async`.

use crate::{ADDRESS, Host, builder, ping};
use core::net::{Ipv4Addr, SocketAddr};
use embedded_nal_async::{ConnectedUdp, TcpConnect, UdpStack, UnconnectedUdp};
use rel4_net::{Error, Result};

#[rel4::test]
async fn tcp_connects_and_udp_tells_the_whole_size_of_a_datagram() -> Result<()> {
    let host = Host::start(builder()).await?;
    let near = TcpConnect::connect(&host.network, host.address().into()).await?;
    ping(&near, &host.listener.accept().await?.0).await?;

    let any = |port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
    let (server_address, mut server) = host.network.bind_single(any(0)).await?;
    let (client_address, mut client) = UdpStack::connect(&host.network, server_address).await?;
    assert_eq!([server_address.ip(), client_address.ip()], [ADDRESS; 2]);
    ConnectedUdp::send(&mut client, b"question").await?;
    let mut bytes = [0; 4];
    let received = UnconnectedUdp::receive_into(&mut server, &mut bytes).await?;
    assert_eq!(
        (received, &bytes),
        ((8, server_address, client_address), b"ques")
    );
    UnconnectedUdp::send(&mut server, server_address, client_address, b"yes").await?;
    assert_eq!(
        ConnectedUdp::receive_into(&mut client, &mut bytes).await?,
        3
    );
    assert_eq!(&bytes, b"yess");
    let from_another = UnconnectedUdp::send(&mut server, client_address, client_address, b"no");
    assert_eq!(from_another.await, Err(Error::Unaddressable));

    let mut everywhere = host.network.bind_multiple(any(7)).await?;
    UnconnectedUdp::send(&mut everywhere, any(0), server_address, b"").await?;
    let (size, _, sender) = UnconnectedUdp::receive_into(&mut server, &mut bytes).await?;
    assert_eq!((size, sender), (0, (ADDRESS, 7).into()));
    Ok(())
}
