//! Finding the other hosts of the link.

use crate::lan::{DEAD, Lan, Peer, hardware_address, neighbour};
use crate::{ADDRESS, Host, PATIENCE, builder};
use core::net::{Ipv4Addr, SocketAddrV4};
use rel4::time::{Duration, sleep, timeout};
use rel4_net::{Error, Impairment, Result, TcpStream, UdpSocket};
use smoltcp::wire::{IpProtocol, TcpControl};

#[rel4::test]
async fn dead_neighbours_hold_up_no_others_and_many_are_remembered() -> Result<()> {
    let host = Host::start(builder().gateway(neighbour(2)).allow_impairment()).await?;
    let mut lan = Lan::tap().await?;
    let at = |number| SocketAddrV4::new(neighbour(number), 9);
    for number in DEAD..DEAD + 3 {
        let network = host.network.clone();
        rel4::spawn(async move { TcpStream::connect(&network, at(number)).await });
    }
    let socket = UdpSocket::bind(&host.network, 0).await?;
    for _ in 0..2 {
        for number in 20..120 {
            socket.send_to(b"lost", at(DEAD)).await?;
            socket.send_to(b"found", at(number)).await?;
            let packet = lan.next_for(IpProtocol::Udp, neighbour(number)).await?;
            assert_eq!(packet.next_hop, hardware_address(neighbour(number)));
        }
    }
    // Each was asked once, unless the test was too slow with an answer.
    let live = neighbour(20)..neighbour(120);
    let asked = lan
        .asked
        .iter()
        .filter(|&&of| live.start <= of && of < live.end);
    assert!(asked.count() < 110);

    // A burst waits for its router's answer, and keeps its order.
    let far = Ipv4Addr::new(192, 0, 2, 1);
    for number in 0..100 {
        socket.send_to(&[number], SocketAddrV4::new(far, 9)).await?;
    }
    for number in 0..100 {
        let packet = lan.next_for(IpProtocol::Udp, far).await?;
        assert_eq!(packet.next_hop, hardware_address(neighbour(2)));
        assert_eq!(packet.payload.last(), Some(&number));
    }
    Ok(())
}

#[rel4::test]
async fn a_connect_without_a_route_fails_at_once() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let _lan = Lan::tap().await?;
    for address in [[127, 0, 0, 2], [192, 0, 2, 1]] {
        let connect = TcpStream::connect(&host.network, SocketAddrV4::new(address.into(), 9));
        let connected = timeout(PATIENCE, connect).await.expect("it does not wait");
        assert_eq!(connected.err(), Some(Error::Unaddressable));
    }
    Ok(())
}

#[rel4::test]
async fn frames_from_the_link_do_not_reach_connections_within_the_host() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let mut streams = alloc::vec::Vec::new();
    for address in [ADDRESS, Ipv4Addr::LOCALHOST] {
        let server = SocketAddrV4::new(address, host.listener.port());
        streams.push(TcpStream::connect(&host.network, server).await?);
    }
    // Their real peers fall silent, so only a frame from the link could keep them from timing out.
    host.network.impair(Impairment::NONE.loss(100)).await?;
    for stream in &streams {
        stream.set_timeout(Duration::from_secs(1))?;
    }
    let ended = timeout(PATIENCE, async {
        while !streams.is_empty() {
            for stream in &streams {
                let mut peer = Peer::new(20, 0, 0);
                (peer.address, peer.server) = (stream.peer_addr(), stream.local_addr());
                peer.send(lan, TcpControl::None, &[]).await?;
            }
            sleep(Duration::from_millis(10)).await;
            streams.retain(|stream| stream.try_read(&mut [0]) != Err(Error::TimedOut));
        }
        Ok(())
    });
    ended.await.expect("they time out")
}
