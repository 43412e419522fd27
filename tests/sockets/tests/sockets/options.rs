//! Readiness, peeking, addresses and socket options.

use crate::lan::{Lan, Packet, Peer, Segment, neighbour};
use crate::{Host, builder, is_invalid, local, pattern, receive};
use core::net::SocketAddrV4;
use futures_util::FutureExt;
use futures_util::future::try_join;
use rel4::time::Duration;
use rel4_net::{Error, Result, UdpSocket};
use smoltcp::wire::{IpProtocol, TcpControl};

const SECOND: Duration = Duration::from_secs(1);

#[rel4::test]
async fn a_stream_says_when_it_is_ready_and_can_be_peeked() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    assert_eq!(near.peer_addr(), host.address().into());
    assert_eq!(
        (near.local_addr(), near.peer_addr()),
        (far.peer_addr(), far.local_addr())
    );
    assert_eq!(far.try_read(&mut [0]), Err(Error::WouldBlock));
    assert!(far.readable().now_or_never().is_none());

    let chunk = |from: usize| core::array::from_fn::<_, 500, _>(|index| pattern(from + index));
    let mut sent = 0;
    while let Ok(count) = near.try_write(&chunk(sent)) {
        sent += count;
    }
    far.readable().await?;
    let (mut peeked, mut read) = ([0; 10], [0; 10]);
    assert_eq!(far.peek(&mut peeked).await, Ok(10));
    assert_eq!(far.try_read(&mut read), Ok(10));
    assert!(peeked == read && read == chunk(0)[..10]);
    let rest = async {
        while sent < 50_000 {
            near.writable().await?;
            sent += near.try_write(&chunk(sent))?;
        }
        near.shutdown();
        Ok(sent)
    };
    let (sent, received) = try_join(rest, receive(&far, 10)).await?;
    assert_eq!(sent, received);

    // The end and a failure are ready too.
    try_join(far.readable(), near.writable()).await?;
    assert_eq!(
        (far.try_read(&mut read), far.peek(&mut read).await),
        (Ok(0), Ok(0))
    );
    assert_eq!(near.try_write(b"!"), Err(Error::ShutDown));
    far.set_linger(Some(Duration::ZERO))?;
    drop(far);
    near.readable().await?;
    assert_eq!(near.try_read(&mut read), Err(Error::Reset));
    Ok(())
}

#[rel4::test]
async fn options_are_checked_and_read_back() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, _far) = host.pair().await?;
    let all = || {
        (
            near.nodelay(),
            near.ttl(),
            near.keepalive(),
            near.timeout(),
            near.linger(),
        )
    };
    assert_eq!(all(), (true, 64, Some(SECOND * 30), SECOND * 120, None));
    let most = SECOND * 9 * 3600;
    near.set_nodelay(false)?;
    near.set_ttl(255)?;
    near.set_keepalive(Some(SECOND / 10))?;
    near.set_timeout(most)?;
    near.set_linger(Some(most))?;
    for refused in [
        near.set_ttl(0),
        near.set_ttl(256),
        near.set_keepalive(Some(Duration::ZERO)),
        near.set_timeout(Duration::ZERO),
        near.set_timeout(Duration::MAX),
        near.set_linger(Some(most + SECOND)),
    ] {
        assert!(is_invalid(refused));
    }
    assert_eq!(all(), (false, 255, Some(SECOND), most, Some(most)));
    Ok(())
}

#[rel4::test]
async fn options_show_on_the_link() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let datagrams = UdpSocket::bind(&host.network, 0).await?;
    datagrams.set_ttl(3)?;
    datagrams
        .send_to(b"", SocketAddrV4::new(neighbour(20), 9))
        .await?;
    let sent = lan.next_for(IpProtocol::Udp, neighbour(20)).await?;
    assert_eq!(sent.header.hop_limit(), 3);

    host.listener.set_ttl(5)?;
    let mut peer = Peer::new(20, 4000, host.listener.port());
    peer.connect(lan).await?;
    let (stream, _) = host.listener.accept().await?;
    stream.set_nodelay(false)?;
    for bytes in [b"one", b"two", b"six"] {
        stream.write_all(bytes).await?;
        stream.flush().await?;
    }
    let has_data = |of: &Segment| !of.syn() && of.segment_len() != 0;
    let with_ttl =
        |sent: Packet| Some((sent.header.hop_limit(), peer.pick(sent).filter(has_data)?));
    let (ttl, first) = lan.find(with_ttl).await?;
    assert_eq!(ttl, 5);
    peer.acknowledged = Some(first.seq_number() + 3);
    peer.send(lan, TcpControl::None, &[]).await?;
    // The writes that waited for that acknowledgement share a segment. A retransmission has the first too.
    let is_last = |of: &Segment| of.seq_number() + of.segment_len() == first.seq_number() + 9;
    let last = lan.find(|sent| peer.pick(sent).filter(is_last)).await?;
    assert!(last.into_inner().ends_with(b"twosix"));
    Ok(())
}

#[rel4::test]
async fn a_connected_udp_socket_hears_only_its_peer() -> Result<()> {
    let host = Host::start(builder()).await?;
    let bind = |port| UdpSocket::bind(&host.network, port);
    let (socket, peer, stranger) = (bind(1).await?, bind(2).await?, bind(3).await?);
    assert_eq!(socket.send(b"").await, Err(Error::NotConnected));
    assert_eq!(socket.connect(local(0)).await, Err(Error::Unaddressable));
    stranger.send_to(b"early", local(1)).await?;
    socket.readable().await?;
    socket.connect(local(2)).await?;
    assert_eq!(
        (socket.local_addr(), socket.peer_addr()?),
        (local(1).into(), local(2).into())
    );

    stranger.connect(local(1)).await?;
    stranger.send(b"late").await?;
    assert_eq!(stranger.recv(&mut []).await, Err(Error::Refused));
    assert_eq!(stranger.try_recv(&mut []), Err(Error::WouldBlock));
    assert_eq!(socket.try_recv(&mut []), Err(Error::WouldBlock));

    let mut bytes = [0; 8];
    socket.writable().await?;
    socket.try_send(b"ask")?;
    assert_eq!(
        peer.peek_from(&mut bytes[..1]).await,
        Ok((1, local(1).into()))
    );
    assert_eq!(peer.try_recv_from(&mut bytes), Ok((3, local(1).into())));
    peer.send_to(b"answer", local(1)).await?;
    assert_eq!(socket.peek(&mut bytes).await, Ok(6));
    assert_eq!(
        (socket.recv(&mut bytes).await, &bytes[..6]),
        (Ok(6), &b"answer"[..])
    );
    Ok(())
}
