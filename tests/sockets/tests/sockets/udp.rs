//! Datagrams.

use crate::{Host, PATIENCE, builder, local, pattern, ping};
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};
use rel4::time::{Duration, sleep, timeout};
use rel4_net::{Error, MAX_DATAGRAM, Result, UdpSocket};

#[rel4::test]
async fn datagrams_keep_their_bounds_order_and_sender() -> Result<()> {
    let host = Host::start(builder()).await?;
    let sender = UdpSocket::bind(&host.network, 0).await?;
    let receiver = UdpSocket::bind(&host.network, 53).await?;
    let (bytes, mut received) = (Vec::from_iter((0..2000).map(pattern)), [0; 2000]);
    let lengths = [0, 1, MAX_DATAGRAM, MAX_DATAGRAM, 700, 0, MAX_DATAGRAM, 9];
    for length in lengths {
        sender.send_to(&bytes[..length], local(53)).await?;
    }
    for length in lengths {
        let datagram = receiver.recv_from(&mut received).await?;
        assert_eq!(datagram, (length, local(sender.port())));
        assert_eq!(received[..length], bytes[..length]);
    }

    let too_large = sender.send_to(&bytes, local(53)).await;
    assert!(matches!(
        too_large,
        Err(Error::System(rel4::Error::TooLarge { .. }))
    ));
    for nowhere in [local(0), SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 53)] {
        assert_eq!(
            sender.send_to(b"", nowhere).await,
            Err(Error::Unaddressable)
        );
    }

    sender.send_to(b"cut short", local(53)).await?;
    sender.send_to(b"next", local(53)).await?;
    drop(sender);
    for expected in [b"cut ", b"next"] {
        assert_eq!(receiver.recv_from(&mut received[..4]).await?.0, 4);
        assert_eq!(&received[..4], expected);
    }
    drop(receiver);
    host.sockets_come_back().await
}

#[rel4::test]
async fn a_dropped_socket_still_sends_to_a_neighbour_it_has_yet_to_find() -> Result<()> {
    let host = Host::start(builder()).await?;
    let receiver = UdpSocket::bind(&host.network, 53).await?;
    let sender = UdpSocket::bind(&host.network, 0).await?;
    sender.send_to(b"last", local(53)).await?;
    drop(sender);
    assert_eq!(receiver.recv_from(&mut [0; 8]).await?.0, 4);
    drop(receiver);
    host.sockets_come_back().await
}

#[rel4::test]
async fn a_flood_starves_neither_timers_nor_other_sockets() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let flooder = UdpSocket::bind(&host.network, 9).await?;
    let flood = rel4::spawn(async move { while flooder.send_to(b"", local(9)).await.is_ok() {} });
    for _ in 0..10 {
        sleep(Duration::from_millis(2)).await;
        ping(&near, &far).await?;
    }
    assert!(!flood.is_finished());
    flood.abort();
    Ok(())
}

#[rel4::test]
#[cfg_attr(
    debug_assertions,
    ignore = "unoptimised, the senders leave the stack no time"
)]
async fn many_senders_leave_room_for_streams_within_the_host() -> Result<()> {
    let host = Host::start(builder()).await?;
    let _sink = UdpSocket::bind(&host.network, 9).await?;
    let mut senders = Vec::new();
    for _ in 0..48 {
        senders.push(UdpSocket::bind(&host.network, 0).await?);
    }
    // Last, so that the stack comes to these after the senders.
    let (near, far) = host.pair().await?;
    let flood = async |from: UdpSocket| while from.send_to(b"", local(9)).await.is_ok() {};
    let floods = Vec::from_iter(senders.into_iter().map(|from| rel4::spawn(flood(from))));
    sleep(Duration::from_millis(100)).await;
    // Each lost segment would cost a second or more.
    let pings = timeout(PATIENCE, async {
        for _ in 0..20 {
            ping(&near, &far).await?;
        }
        Ok(())
    });
    let pinged = pings.await.expect("the segments get through");
    for flood in floods {
        assert!(!flood.is_finished());
        flood.abort();
    }
    pinged
}
