//! Operations that never wait still let timers and other tasks run, and starve no other socket.

use crate::{Host, builder, local, ping};
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::FutureExt;
use futures_util::future::{Either, select, select_all, try_join_all};
use rel4::task::yield_now;
use rel4::time::{Duration, timeout};
use rel4_net::{MAX_DATAGRAM, Result, TcpListener, TcpStream, UdpSocket};
use rel4_net::{blocking, stack};

/// More than a task's budget.
const ROUNDS: usize = 200;

#[track_caller]
fn assert_yields<T>(mut operation: impl AsyncFnMut() -> T) -> impl Future<Output = ()> {
    let place = core::panic::Location::caller();
    async move {
        let other = rel4::spawn(async {});
        for _ in 0..ROUNDS {
            if !other.is_finished() {
                operation().await;
            }
        }
        assert!(other.is_finished(), "the operation at {place} never yields");
        let endless = async {
            loop {
                operation().await;
            }
        };
        assert!(timeout(Duration::from_millis(2), endless).await.is_err());
    }
}

#[rel4::test]
async fn a_time_out_ends_a_loop_of_empty_or_bad_operations() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let datagrams = UdpSocket::bind(&host.network, 0).await?;
    assert_yields(async || near.read(&mut []).await).await;
    assert_yields(async || near.write(&[]).await).await;
    assert_yields(async || near.write_all(&[]).await).await;
    assert_yields(async || near.flush().await).await;
    near.shutdown();
    assert_yields(async || near.write_all(b"!").await).await;
    assert_eq!(far.read(&mut [0]).await, Ok(0));
    assert_yields(async || far.read(&mut [0]).await).await;
    assert_yields(async || datagrams.send_to(b"", local(0)).await).await;
    assert_yields(async || datagrams.send_to(&[0; MAX_DATAGRAM + 1], local(9)).await).await;
    assert_yields(async || TcpListener::bind_with_backlog(&host.network, 80, 0).await).await;
    assert_yields(async || builder().sockets(0).start().await).await;
    assert_yields(async || stack::run(rel4::Env::get()).await).await;
    assert_yields(async || blocking::TcpListener::bind(80).await).await;
    Ok(())
}

#[rel4::test]
async fn a_time_out_ends_a_loop_of_operations_on_a_stack_that_is_gone() -> Result<()> {
    let mut host = Host::start(builder()).await?;
    let (near, _far) = host.pair().await?;
    let datagrams = UdpSocket::bind(&host.network, 0).await?;
    host.stack.kill().await;
    assert!(near.read(&mut [0]).await.is_err());
    assert_yields(async || near.read(&mut [0]).await).await;
    assert_yields(async || near.write_all(b"!").await).await;
    assert_yields(async || near.flush().await).await;
    assert_yields(async || host.listener.accept().await).await;
    assert_yields(async || datagrams.send_to(b"", local(9)).await).await;
    assert_yields(async || datagrams.recv_from(&mut []).await).await;
    assert_yields(async || host.network.status().await).await;
    assert_yields(async || UdpSocket::bind(&host.network, 0).await).await;
    assert_yields(async || TcpStream::connect(&host.network, local(9)).await).await;
    Ok(())
}

#[rel4::test]
async fn the_sockets_of_a_task_share_its_budget() -> Result<()> {
    let host = Host::start(builder()).await?;
    let pairs = try_join_all((0..10).map(|_| host.pair())).await?;
    yield_now().await;
    let other = rel4::spawn(async {});
    // Too few for any one socket to yield by its own count.
    for (near, _) in pairs.iter().cycle().take(ROUNDS) {
        near.write(&[]).await?;
    }
    assert!(other.is_finished());
    Ok(())
}

#[rel4::test]
async fn idle_and_busy_sockets_starve_no_other_socket_of_their_task() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let idle = (0..ROUNDS).map(|_| host.listener.accept().map(|_| None).boxed_local());
    let mut waits = Vec::from_iter(idle);
    waits.push(ping(&near, &far).map(Some).boxed_local());
    assert_eq!(select_all(waits).await.0, Some(Ok(())));

    let busy = pin!(async {
        loop {
            rel4::task::consume_budget().await;
        }
    });
    let pings = pin!(async {
        for _ in 0..3 {
            ping(&near, &far).await?;
        }
        Ok(())
    });
    match select(busy, pings).await {
        Either::Left((result, _)) | Either::Right((result, _)) => result,
    }
}
