//! First segments that are stale, damaged or abandoned.

use crate::lan::{Lan, Peer, neighbour};
use crate::{Host, PATIENCE, builder, ping};
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use rel4::time::{Duration, sleep, timeout};
use rel4_net::{Error, Result, TcpListener, UdpSocket};
use smoltcp::wire::TcpControl::{self, Fin, Syn};

#[rel4::test]
async fn only_a_good_and_newer_syn_ends_time_wait() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let mut peer = Peer::new(20, 4000, host.listener.port());
    let first = peer.clone();
    peer.connect(lan).await?;
    drop(host.listener.accept().await?);
    let fin = lan
        .find(|sent| peer.pick(sent).filter(|of| of.fin()))
        .await?;
    peer.acknowledged = Some(fin.seq_number() + 1);
    peer.send(lan, Fin, &[]).await?;
    // A slow test gets the FIN again first.
    let answer = lan.find(|sent| peer.pick(sent).filter(|of| !of.fin()));
    assert_eq!(answer.await?.ack_number(), peer.sequence + 1);

    let mut newer = first.clone();
    newer.sequence += 5000;
    let mut damaged = newer.frame(lan, Syn, &[]);
    *damaged.last_mut().unwrap() ^= 1;
    let mut astray = newer.clone();
    astray.server.set_ip(neighbour(16).into());
    for bad in [
        damaged,
        astray.frame(lan, Syn, &[]),
        first.frame(lan, Syn, &[]),
    ] {
        lan.inject(bad).await?;
    }
    // Only the old connection acknowledges its last byte again.
    peer.send(lan, TcpControl::None, b"x").await?;
    for _ in 0..2 {
        let answer = peer.receive(lan).await?;
        assert!(!answer.syn() && !answer.rst());
        assert_eq!(answer.ack_number(), peer.sequence + 1);
    }
    newer.connect(lan).await?;
    host.listener.accept().await.map(drop)
}

#[rel4::test]
async fn a_peer_that_has_restarted_gets_its_port_back() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let mut peer = Peer::new(20, 4000, host.listener.port());
    let mut restarted = peer.clone();
    peer.connect(lan).await?;
    let (old, _) = host.listener.accept().await?;
    restarted.sequence += 70_000;
    restarted.send(lan, Syn, &[]).await?;
    let challenge = peer.receive(lan).await?;
    assert!(!challenge.syn() && challenge.ack_number() == peer.sequence);
    peer.send(lan, TcpControl::Rst, &[]).await?;
    assert_eq!(old.read(&mut [0]).await, Err(Error::Reset));
    restarted.connect(lan).await?;
    host.listener.accept().await.map(drop)
}

#[rel4::test]
async fn abandoned_handshakes_close_neither_a_listener_nor_a_small_stack() -> Result<()> {
    for sockets in [512, 8] {
        let mut host = Host::start(builder().sockets(sockets).allow_impairment()).await?;
        let lan = &mut Lan::tap().await?;
        for port in 1..=130 {
            let peer = Peer::new(20, port, host.listener.port());
            peer.send(lan, Syn, &[]).await?;
        }
        sleep(Duration::from_millis(600)).await;
        let (near, far) = timeout(PATIENCE, host.pair()).await.expect("it connects")?;
        ping(&near, &far).await?;
        host.stack.kill().await;
    }
    Ok(())
}

#[rel4::test]
async fn a_peer_connects_in_the_midst_of_a_flood() -> Result<()> {
    let host = Host::start(builder().allow_impairment()).await?;
    let lan = &mut Lan::tap().await?;
    let listener = TcpListener::bind_with_backlog(&host.network, 80, 4).await?;
    let mut flooder = Peer::new(21, 1, 80);
    let mut flood = async |lan: &mut Lan| {
        for _ in 0..20 {
            flooder
                .address
                .set_port(flooder.address.port() % 60_000 + 1);
            flooder.send(lan, Syn, &[]).await?;
        }
        Result::<()>::Ok(())
    };
    let mut peer = Peer::new(20, 4000, 80);
    let answered = timeout(PATIENCE, async {
        loop {
            flood(lan).await?;
            peer.send(lan, Syn, &[]).await?;
            while let Some(packet) = lan.try_next().await? {
                if let Some(answer) = peer.pick(packet) {
                    return Result::<_>::Ok(answer);
                }
            }
        }
    });
    let answer = answered.await.expect("the peer gets an answer")?;
    flood(lan).await?;

    // One that has not seen the answer gets nowhere.
    let mut guesser = peer.clone();
    guesser.sequence += 1;
    guesser.acknowledged = Some(answer.seq_number() + 2);
    guesser.send(lan, TcpControl::None, &[]).await?;
    lan.find(|sent| peer.pick(sent).filter(|of| of.rst()))
        .await?;

    peer.confirm(lan, &answer).await?;
    let (stream, address) = listener.accept().await?;
    assert_eq!(peer.address, address.into());
    peer.send(lan, TcpControl::None, b"hello").await?;
    assert_eq!(stream.read(&mut [0; 8]).await, Ok(5));
    stream.write_all(&[0; 2000]).await?;
    let data = lan.find(|sent| peer.pick(sent).filter(|of| of.segment_len() > 1));
    let data = data.await?;
    assert_eq!(Some(data.seq_number()), peer.acknowledged);
    assert_eq!(data.segment_len(), 1460);
    assert!(host.network.status().await?.sockets <= 3 + 4);
    Ok(())
}

#[rel4::test]
async fn numbers_differ_between_stacks_and_follow_no_step() -> Result<()> {
    let (mut sequences, mut ports) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        let mut host = Host::start(builder().allow_impairment()).await?;
        let lan = &mut Lan::tap().await?;
        for port in 1..=8 {
            let peer = Peer::new(20, port, host.listener.port());
            peer.send(lan, Syn, &[]).await?;
            sequences.push(peer.receive(lan).await?.seq_number().0 as u32);
            ports.push(UdpSocket::bind(&host.network, 0).await?.port().into());
        }
        host.stack.kill().await;
    }
    for numbers in [sequences, ports] {
        let steps = numbers.windows(2).map(|of| of[1].wrapping_sub(of[0]));
        // By chance two steps between ports are equal in one run of 200, but never four.
        assert!(BTreeSet::from_iter(steps).len() >= 12, "{numbers:?}");
    }
    Ok(())
}
