//! What a DHCP server may say.

use crate::lan::{Lan, hardware_address, neighbour};
use crate::{ADDRESS, Host};
use alloc::vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4};
use rel4_net::{Result, UdpSocket, stack};
use smoltcp::wire::DhcpMessageType::{self, Ack, Discover, Nak, Offer, Request};
use smoltcp::wire::{DhcpOption, DhcpPacket, DhcpRepr, IpProtocol, UDP_HEADER_LEN};

const SERVER: Ipv4Addr = neighbour(2);
const FAR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 9);

/// Waits for a message of the stack's, and returns a good lease that answers it.
async fn expect(lan: &mut Lan, kind: DhcpMessageType) -> Result<DhcpRepr<'static>> {
    lan.find(|packet| {
        let message = DhcpPacket::new_checked(packet.payload.get(UDP_HEADER_LEN..)?).ok()?;
        let message = DhcpRepr::parse(&message).ok()?;
        (message.message_type == kind).then(|| DhcpRepr {
            message_type: if kind == Discover { Offer } else { Ack },
            your_ip: ADDRESS,
            router: Some(SERVER),
            subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
            server_identifier: Some(SERVER),
            lease_duration: Some(3600),
            parameter_request_list: None,
            additional_options: &[],
            transaction_id: message.transaction_id,
            client_hardware_address: message.client_hardware_address,
            client_ip: message.client_ip,
            dns_servers: Some([neighbour(53), Ipv4Addr::BROADCAST].into_iter().collect()),
            secs: 0,
            server_ip: SERVER,
            relay_agent_ip: Ipv4Addr::UNSPECIFIED,
            broadcast: true,
            requested_ip: None,
            client_identifier: None,
            max_size: None,
            renew_duration: None,
            rebind_duration: None,
        })
    })
    .await
}

async fn answer(lan: &mut Lan, from: Ipv4Addr, message: &DhcpRepr<'_>) -> Result<()> {
    let mut bytes = vec![0; message.buffer_len()];
    (message.emit(&mut DhcpPacket::new_unchecked(&mut bytes[..]))).unwrap();
    let everyone = (Ipv4Addr::BROADCAST, 68).into();
    lan.inject(lan.udp((from, 67).into(), everyone, &bytes))
        .await
}

async fn start() -> Result<(Host, Lan)> {
    let host = Host::start(stack::Builder::new("net-stack").allow_impairment()).await?;
    Ok((host, Lan::tap().await?))
}

/// Makes an offer, and returns the lease for the stack's request.
async fn offer(lan: &mut Lan) -> Result<DhcpRepr<'static>> {
    let offer = expect(lan, Discover).await?;
    answer(lan, SERVER, &offer).await?;
    expect(lan, Request).await
}

#[rel4::test]
async fn a_lease_with_a_bad_router_gives_an_address_and_no_route() -> Result<()> {
    let (host, mut lan) = start().await?;
    let socket = UdpSocket::bind(&host.network, 0).await?;
    for router in [
        [0; 4],
        [255; 4],
        [224, 0, 0, 1],
        [127, 0, 0, 1],
        [10, 0, 2, 255],
    ] {
        let mut lease = offer(&mut lan).await?;
        lease.router = Some(router.into());
        answer(&mut lan, SERVER, &lease).await?;
        socket.send_to(b"lost", FAR).await?;
        socket.send_to(b"", SocketAddrV4::new(SERVER, 9)).await?;
        let next = lan.find(|packet| {
            assert!(!packet.is_for(IpProtocol::Udp, *FAR.ip()));
            packet.is_for(IpProtocol::Udp, SERVER).then_some(())
        });
        next.await?;
        assert_eq!(host.network.status().await?.address, Some(ADDRESS));
        lease.message_type = Nak;
        answer(&mut lan, SERVER, &lease).await?;
    }
    assert!(lan.asked.iter().all(|&of| of == SERVER));
    Ok(())
}

#[rel4::test]
async fn bad_leases_are_ignored_and_a_good_one_is_renewed() -> Result<()> {
    let (host, mut lan) = start().await?;
    // A renewal would go to this sender.
    let first = expect(&mut lan, Discover).await?;
    answer(&mut lan, Ipv4Addr::UNSPECIFIED, &first).await?;
    answer(&mut lan, SERVER, &first).await?;
    let mut lease = expect(&mut lan, Request).await?;
    let faults: [fn(&mut DhcpRepr); 9] = [
        |lease| lease.your_ip = Ipv4Addr::UNSPECIFIED,
        |lease| lease.your_ip = Ipv4Addr::LOCALHOST,
        |lease| lease.your_ip = Ipv4Addr::new(224, 0, 0, 1),
        |lease| lease.your_ip = neighbour(255),
        |lease| lease.subnet_mask = Some(Ipv4Addr::new(255, 0, 255, 0)),
        |lease| lease.subnet_mask = None,
        |lease| lease.lease_duration = Some(0),
        |lease| lease.server_identifier = None,
        |lease| lease.transaction_id ^= 1,
    ];
    for (index, fault) in faults.iter().enumerate() {
        let mut bad = lease.clone();
        fault(&mut bad);
        answer(&mut lan, SERVER, &bad).await?;
        assert_eq!(host.network.status().await?.address, None, "fault {index}");
    }

    // To be renewed after a second.
    lease.additional_options = &[DhcpOption {
        kind: 58,
        data: &[0, 0, 0, 1],
    }];
    answer(&mut lan, SERVER, &lease).await?;
    let mut renewal = expect(&mut lan, Request).await?;
    assert_eq!(renewal.client_ip, ADDRESS);
    renewal.lease_duration = Some(u32::MAX);
    renewal.router = Some(neighbour(3));
    answer(&mut lan, SERVER, &renewal).await?;
    assert_eq!(host.network.dns_servers().await?, [neighbour(53)]);
    let socket = UdpSocket::bind(&host.network, 0).await?;
    socket.send_to(b"", FAR).await?;
    let packet = lan.next_for(IpProtocol::Udp, *FAR.ip()).await?;
    assert_eq!(packet.next_hop, hardware_address(neighbour(3)));
    Ok(())
}

#[rel4::test]
async fn name_servers_that_are_given_replace_those_of_the_lease() -> Result<()> {
    let (first, second) = (neighbour(9), Ipv6Addr::LOCALHOST);
    let stack = stack::Builder::new("net-stack").allow_impairment();
    let host = Host::start(stack.dns_server(first).dns_server(second)).await?;
    let lan = &mut Lan::tap().await?;
    let lease = offer(lan).await?;
    answer(lan, SERVER, &lease).await?;
    let expected: [IpAddr; 2] = [first.into(), second.into()];
    assert_eq!(host.network.dns_servers().await?, expected);
    Ok(())
}
