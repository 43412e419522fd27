//! Datagrams.

use crate::protocol::{ControlClient, END_BYTES, Open, WINDOW_BYTES};
use crate::{ADDRESS, Host, PATIENCE, PIPE_START, builder, local, pattern, ping};
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};
use rel4::ipc::SharedMemory;
use rel4::time::{Duration, sleep, timeout};
use rel4_net::{Error, MAX_DATAGRAM, Result, SERVICE, UdpSocket};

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
async fn many_senders_leave_room_for_streams_within_the_host() -> Result<()> {
    // A socket has room to receive so many, and together they are more than the loopback queue holds.
    const EACH: usize = 60;
    let host = Host::start(builder()).await?;
    let mut sockets = Vec::new();
    for _ in 0..24 {
        sockets.push(UdpSocket::bind(&host.network, 0).await?);
    }
    // Last, so that the stack comes to these after the senders.
    let last = UdpSocket::bind(&host.network, 0).await?;
    let (near, far) = host.pair().await?;
    // Nothing waits here, so the stack hears of all at once.
    for socket in &sockets {
        (0..EACH).try_for_each(|_| socket.try_send_to(b"", local(socket.port())))?;
    }
    assert_eq!(near.try_write(b"!"), Ok(1));
    near.flush().await?;

    // The queue keeps its order, so the segment has come by the end of the poll that brings this.
    echo(&last).await?;
    host.network.status().await?;
    assert_eq!(far.try_read(&mut [0]), Ok(1));
    for socket in &sockets {
        for _ in 0..EACH {
            receive(socket).await?;
        }
    }
    Ok(())
}

#[rel4::test]
async fn a_sender_that_never_pauses_holds_up_no_other_within_the_host() -> Result<()> {
    let host = Host::start(builder()).await?;
    let sink = UdpSocket::bind(&host.network, 9).await?;
    let other = UdpSocket::bind(&host.network, 0).await?;
    // By hand, since only a pipe that claims to hold endless bytes is never empty, however slow the test is.
    let control = ControlClient::connect(SERVICE).await?;
    let memory = SharedMemory::new(WINDOW_BYTES).await?;
    let window = memory.map().await?;
    control.attach(memory).await??;
    let open = Open::Datagrams {
        local: local(10).into(),
    };
    let start = control.open(open).await?.unwrap().id * END_BYTES;
    // With 10 bytes each, a whole number of datagrams fills the pipe.
    let to = ADDRESS.to_ipv6_mapped().octets();
    let (port_length_refusal, payload) = ([sink.port(), 10, 0].map(u16::to_ne_bytes), [0; 10]);
    let datagram = [&to, port_length_refusal.as_flattened(), &payload].concat();
    let count = (END_BYTES - PIPE_START) / datagram.len();
    window.write(start + PIPE_START, &datagram.repeat(count))?;
    // The highest byte would name a large ring.
    window.write(start, &(usize::MAX >> 8).to_ne_bytes())?;
    // The stack looks at the pipe when something arrives for it.
    other.send_to(b"", local(10)).await?;
    receive(&sink).await?;
    for _ in 0..3 {
        echo(&other).await?;
    }
    Ok(())
}

async fn receive(socket: &UdpSocket) -> Result<usize> {
    let received = timeout(PATIENCE, socket.recv(&mut [])).await;
    received.expect("the datagram arrives")
}

/// Sends a datagram to itself, and waits for it.
async fn echo(socket: &UdpSocket) -> Result<usize> {
    socket.send_to(b"", local(socket.port())).await?;
    receive(socket).await
}
