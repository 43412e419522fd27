//! Streams and listeners that go to other threads and processes.

use crate::{Host, builder, local, pattern, ping, receive, send, worker};
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::{join, try_join};
use rel4::sync::{mpsc, oneshot};
use rel4::time::{Duration, sleep};
use rel4::{Env, thread};
use rel4_net::{DetachedStream, Error, Network, Result, TcpListener, TcpStream, UdpSocket};

fn is_unknown<T>(result: Result<T>) -> bool {
    matches!(result, Err(Error::System(rel4::Error::NotFound(_))))
}

/// As a holder could make it, with its secret's first byte changed by `flip`.
fn forge(detached: &DetachedStream, flip: u8) -> DetachedStream {
    let mut bytes = [0; 32];
    let bytes = postcard::to_slice(detached, &mut bytes).unwrap();
    bytes[0] ^= flip;
    postcard::from_bytes(bytes).unwrap()
}

pub fn copy(detached: &DetachedStream) -> DetachedStream {
    forge(detached, 0)
}

#[rel4::test]
async fn a_stream_changes_hands_in_full_flow_and_loses_no_byte() -> Result<()> {
    const LENGTH: usize = 60_000;
    let host = Host::start(builder()).await?;
    let networks = [host.network.clone(), Network::connect().await?];
    let (near, mut far) = host.pair().await?;
    let addresses = (far.local_addr(), far.peer_addr());
    far.set_ttl(9)?;
    let echo = async {
        let (mut bytes, mut moves) = ([0; 997], 0);
        while let count @ 1.. = far.read(&mut bytes).await? {
            // Both pipes hold bytes now: the stack has not yet heard of these.
            far.write_all(&bytes[..count]).await?;
            moves += 1;
            far = far.detach().await?.attach(&networks[moves % 2]).await?;
        }
        far.shutdown();
        let far = far.detach().await?.attach(&host.network).await?;
        assert_eq!(far.write(b"!").await, Err(Error::ShutDown));
        assert_eq!(
            ((far.local_addr(), far.peer_addr()), far.ttl()),
            (addresses, 9)
        );
        Ok(())
    };
    let ask = async { send(&near, 0..LENGTH).await.map(|()| near.shutdown()) };
    assert_eq!(
        try_join(try_join(ask, echo), receive(&near, 0)).await?.1,
        LENGTH
    );
    drop(near);
    host.sockets_come_back().await
}

#[rel4::test]
async fn streams_and_listeners_pass_through_a_service() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (mut child, worker) = worker("worker").await?;
    let (near, far) = host.pair().await?;
    send(&near, 0..5000).await?;
    far.read(&mut [0]).await?;
    assert!(worker.serve(far.detach().await?).await?);
    near.shutdown();
    assert_eq!(receive(&near, 1).await, Ok(5000));
    drop(near);
    host.sockets_come_back().await?;

    // The worker's listener is the only one without a waiting connection.
    let _waiting = TcpStream::connect(&host.network, host.address()).await?;
    let (detached, near) = join(worker.accept(host.listener.share().await?), async {
        host.wait_for_sockets(4).await?;
        TcpStream::connect(&host.network, host.address()).await
    })
    .await;
    child.kill().await;
    ping(&near?, &detached?.attach(&host.network).await?).await
}

#[rel4::test]
async fn a_detached_stream_is_taken_once_and_only_by_its_holder() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let taken = far.detach().await?;
    assert!(is_unknown(forge(&taken, 1).attach(&host.network).await));
    let far = taken.attach(&host.network).await?;
    assert!(is_unknown(taken.attach(&host.network).await));
    ping(&near, &far).await
}

#[rel4::test]
async fn a_detached_stream_that_nobody_takes_is_reset() -> Result<()> {
    let host = Host::start(builder().timeout(Duration::from_secs(1))).await?;
    let (near, far) = host.pair().await?;
    far.write_all(&[pattern(0)]).await?;
    let left = far.detach().await?;
    let (other, cancelled) = host.pair().await?;
    assert!(cancelled.detach().now_or_never().is_none());
    assert_eq!(near.read(&mut [0; 2]).await, Ok(1));
    for stream in [near, other] {
        assert_eq!(stream.read(&mut [0]).await, Err(Error::Reset));
    }
    assert!(is_unknown(left.attach(&host.network).await));
    host.sockets_come_back().await
}

#[rel4::test]
async fn a_connection_that_is_passed_on_to_its_own_place_keeps_its_bytes() -> Result<()> {
    let host = Host::start(builder()).await?;
    let network = Network::connect().await?;
    // The connection gets this one's place, which is still the first free one when it is passed on.
    let placeholder = UdpSocket::bind(&network, 0).await?;
    let first = TcpListener::bind(&network, 80).await?;
    let second = first.share().await?.attach(&network).await?;
    drop(placeholder);
    host.wait_for_sockets(3).await?;
    let near = TcpStream::connect(&host.network, local(80)).await?;
    // All must be in the pipe before the move, since a later write would publish its position again.
    send(&near, 0..500).await?;
    near.shutdown();
    near.flush().await?;
    sleep(Duration::from_millis(20)).await;
    drop(first);
    let (far, peer) = second.accept_addr().await?;
    assert_eq!((peer, receive(&far, 0).await), (near.local_addr(), Ok(500)));
    Ok(())
}

#[rel4::test]
async fn threads_on_every_core_share_a_listener() -> Result<()> {
    const THREADS: u8 = 3;
    const EACH: usize = 4;
    let Host {
        network,
        listener,
        stack: _stack,
    } = Host::start(builder()).await?;
    let (shared, address) = (listener.share().await?, local(listener.port()));
    let (ready, mut attached) = mpsc::channel(1);
    let mut threads = Vec::new();
    for number in 0..THREADS {
        let (shared, ready, (stop, stopped)) =
            (shared.clone(), ready.clone(), oneshot::channel::<()>());
        let main = async move || {
            let listener = shared.attach(&Network::connect().await?).await?;
            _ = ready.send(()).await;
            for _ in 0..EACH {
                listener.accept().await?.0.write_all(&[number]).await?;
            }
            _ = stopped.await;
            // Its thread ends with no destructor to help.
            core::mem::forget(listener);
            Ok::<_, Error>(())
        };
        let core = usize::from(number) % Env::get().cores();
        threads.push((stop, thread::Builder::new().core(core).spawn(main).await?));
        attached.recv().await;
    }
    drop(listener);
    network.status().await?;
    let mut served = [0; THREADS as usize];
    for _ in 0..served.len() * EACH {
        let mut number = [0];
        TcpStream::connect(&network, address)
            .await?
            .read(&mut number)
            .await?;
        served[usize::from(number[0])] += 1;
    }
    assert_eq!(served, [EACH; _]);

    // What the threads have not accepted goes to the listener that is left.
    let mut waiting = Vec::new();
    for _ in 0..6 {
        let stream = TcpStream::connect(&network, address).await?;
        stream.write_all(b"early").await?;
        waiting.push(stream);
    }
    let last = shared.attach(&network).await?;
    for (stop, thread) in threads {
        drop(stop);
        thread.await?;
    }
    for _ in 0..waiting.len() {
        let (stream, peer) = last.accept_addr().await?;
        assert!(waiting.iter().any(|near| near.local_addr() == peer));
        assert_eq!(stream.read(&mut [0; 8]).await, Ok(5));
    }
    drop(last);
    assert!(is_unknown(shared.attach(&network).await));
    Ok(())
}
