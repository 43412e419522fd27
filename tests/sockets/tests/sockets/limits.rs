//! Ports, backlogs and sockets running out, abandoned operations, and bad settings.

use crate::{ADDRESS, Host, builder, is_invalid, local, ping};
use alloc::vec::Vec;
use core::net::{Ipv4Addr, Ipv6Addr};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rel4::task::yield_now;
use rel4::time::{Duration, timeout};
use rel4_net::{Error, Impairment, Network, Result, TcpListener, TcpStream, UdpSocket};
use rel4_net::{MAX_SOCKETS, blocking, stack};

#[rel4::test]
async fn a_port_has_one_owner_until_it_is_dropped() -> Result<()> {
    let Host { network, stack, .. } = Host::start(builder()).await?;
    for _ in 0..20 {
        let _listener = TcpListener::bind(&network, 80).await?;
        let _datagrams = UdpSocket::bind(&network, 80).await?;
        let again = TcpListener::bind(&network, 80).await.err();
        assert_eq!(again, Some(Error::PortInUse));
        assert_eq!(UdpSocket::bind(&network, 80).await.err(), again);
    }
    drop(stack);
    Ok(())
}

#[rel4::test]
async fn a_full_backlog_delays_peers_and_a_dropped_one_resets_them() -> Result<()> {
    let host = Host::start(builder()).await?;
    let listener = TcpListener::bind_with_backlog(&host.network, 80, 2).await?;
    let connect = || TcpStream::connect(&host.network, local(80));
    let (first, second) = (connect().await?, connect().await?);
    let mut third = core::pin::pin!(connect());
    let early = timeout(Duration::from_millis(200), third.as_mut()).await;
    assert!(early.is_err());
    let (accepted, _) = listener.accept().await?;
    let third = third.await?;
    drop(listener);
    assert_eq!(second.read(&mut [0]).await, Err(Error::Reset));
    assert_eq!(third.read(&mut [0]).await, Err(Error::Reset));
    ping(&first, &accepted).await?;
    drop((first, second, third, accepted));
    host.sockets_come_back().await
}

#[rel4::test]
async fn sockets_run_out_and_come_back() -> Result<()> {
    let host = Host::start(builder().sockets(8)).await?;
    // From the second round on, sockets in `TIME-WAIT` have to give way.
    for _ in 0..4 {
        let pairs = try_join_all((0..3).map(|_| host.pair())).await?;
        assert_eq!(host.pair().await.err(), Some(Error::Refused));
        let last = UdpSocket::bind(&host.network, 0).await?;
        assert_eq!(host.pair().await.err(), Some(Error::OutOfSockets));
        for (near, far) in pairs {
            ping(&near, &far).await?;
            drop(near);
            assert_eq!(far.read(&mut [0]).await, Ok(0));
        }
        drop(last);
        host.sockets_come_back().await?;
    }
    Ok(())
}

#[rel4::test]
async fn the_stack_has_memory_for_all_its_sockets() -> Result<()> {
    let host = Host::start(builder()).await?;
    let mut pairs = Vec::new();
    for _ in 0..(MAX_SOCKETS - 1) / 2 / 15 {
        pairs.extend(try_join_all((0..15).map(|_| host.pair())).await?);
    }
    let _last = UdpSocket::bind(&host.network, 0).await?;
    assert_eq!(host.network.status().await?.sockets, MAX_SOCKETS);
    assert_eq!(host.pair().await.err(), Some(Error::OutOfSockets));
    for (near, _) in &pairs {
        near.write_all(b"!").await?;
    }
    for (_, far) in &pairs {
        assert_eq!(far.read(&mut [0; 2]).await, Ok(1));
    }
    Ok(())
}

/// Programs have set their own budgets by these.
#[rel4::test]
async fn the_stack_takes_32_mib_and_a_window_2() -> Result<()> {
    let free = || rel4::memory::usage().free_memory;
    let before = free();
    let _stack = builder().start().await?;
    // The stack's image and slots come on top, and an unoptimised image is 2 MiB larger.
    let most = if cfg!(debug_assertions) { 38 } else { 36 } << 20;
    assert!(before - free() < most, "{}", before - free());
    let _first = Network::connect().await?;
    let before = free();
    let _second = Network::connect().await?;
    // Its channels come on top, and the heap may grow by a step.
    assert!(before - free() < 5 << 19, "{}", before - free());
    Ok(())
}

#[rel4::test]
async fn dropped_accepts_lose_no_connection_and_no_memory() -> Result<()> {
    let host = Host::start(builder()).await?;
    let drop_accepts = |count| {
        (0..count).for_each(|_| assert!(host.listener.accept().now_or_never().is_none()));
        rel4::stats().heap_bytes
    };
    assert_eq!(drop_accepts(1), drop_accepts(10_000));
    let (near, far) = host.pair().await?;
    ping(&near, &far).await
}

#[rel4::test]
async fn dropped_binds_and_connects_leave_no_socket() -> Result<()> {
    let host = Host::start(builder().sockets(64)).await?;
    let listener = TcpListener::bind(&host.network, 80).await?;
    for patience in 0..100 {
        let mut opening = Vec::from([
            UdpSocket::bind(&host.network, 0).map(drop).boxed_local(),
            TcpListener::bind(&host.network, 0).map(drop).boxed_local(),
            (TcpStream::connect(&host.network, local(80)).map(drop)).boxed_local(),
        ]);
        for _ in 0..=patience % 4 {
            opening.retain_mut(|future| future.now_or_never().is_none());
            match patience % 8 < 4 {
                true => yield_now().await,
                false => _ = host.network.status().await?,
            }
        }
    }
    drop(listener);
    host.sockets_come_back().await
}

#[rel4::test]
async fn bad_requests_get_clear_errors() -> Result<()> {
    for bad in [
        builder().sockets(0),
        builder().sockets(513),
        builder().timeout(Duration::ZERO),
        builder().address(ADDRESS, 33),
        builder().address(Ipv4Addr::UNSPECIFIED, 8),
        stack::Builder::new("net-stack").gateway(ADDRESS),
        builder().ipv6_address(Ipv6Addr::LOCALHOST, 64),
        builder().ipv6_address(Ipv6Addr::from_bits(1 << 125), 129),
        builder().ipv6_gateway(Ipv6Addr::from_bits(1 << 125)),
        builder().dns_server(Ipv4Addr::UNSPECIFIED),
        (0..9).fold(builder(), |builder, _| builder.dns_server(ADDRESS)),
    ] {
        assert!(is_invalid(bad.start().await));
    }
    let mut host = Host::start(builder()).await?;
    for backlog in [0, 129] {
        let listener = TcpListener::bind_with_backlog(&host.network, 80, backlog);
        assert!(is_invalid(listener.await));
    }
    let to_port_zero = TcpStream::connect(&host.network, local(0)).await;
    assert_eq!(to_port_zero.err(), Some(Error::Unaddressable));
    let impaired = host.network.impair(Impairment::NONE).await;
    assert_eq!(impaired, Err(rel4::Error::Denied.into()));
    assert!(is_invalid(blocking::TcpListener::bind(80).await));

    host.stack.kill().await;
    let _stack = builder().blocking(true).start().await?;
    assert!(is_invalid(Network::connect().await));
    Ok(())
}
