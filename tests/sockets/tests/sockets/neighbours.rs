//! Finding the other hosts of the link.

use crate::lan::{DEAD, Lan, hardware_address, neighbour};
use crate::{Host, builder};
use core::net::{Ipv4Addr, SocketAddrV4};
use rel4_net::{Result, TcpStream, UdpSocket};
use smoltcp::wire::IpProtocol;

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
