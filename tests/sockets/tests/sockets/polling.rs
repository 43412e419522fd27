//! Readiness for a waker that is no task's, as `poll` and `epoll` need it.

use crate::{Host, PATIENCE, builder, local};
use alloc::sync::Arc;
use alloc::task::Wake;
use core::task::{Context, Poll, Waker};
use rel4::sync::Notify;
use rel4::time::timeout;
use rel4_net::{Error, Result, TcpStream, UdpSocket};

struct Watcher(Notify);

impl Wake for Watcher {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Watcher {
    fn new() -> Arc<Self> {
        Arc::new(Self(Notify::new()))
    }

    fn poll<T>(self: &Arc<Self>, poll: impl FnOnce(&mut Context) -> Poll<T>) -> Poll<T> {
        poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    /// Polls again only after a wake.
    async fn until<T>(self: &Arc<Self>, poll: impl Fn(&mut Context) -> Poll<T>) -> T {
        loop {
            match self.poll(&poll) {
                Poll::Ready(value) => return value,
                Poll::Pending => self.0.notified().await,
            }
        }
    }
}

#[rel4::test]
async fn a_stream_keeps_one_waker_for_reading_and_one_for_writing() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (near, far) = host.pair().await?;
    let watchers = [(); 3].map(|()| Watcher::new());
    let [replaced, reader, writer] = &watchers;
    while near.try_write(&[1; 1000]).is_ok() {}
    for _ in 0..100 {
        assert!(replaced.poll(|own| near.poll_read_ready(own)).is_pending());
        assert!(reader.poll(|own| near.poll_read_ready(own)).is_pending());
        _ = writer.poll(|own| near.poll_write_ready(own));
    }
    assert_eq!(watchers.each_ref().map(Arc::strong_count), [1, 2, 2]);
    writer.until(|own| near.poll_write_ready(own)).await?;

    assert_eq!(near.try_peek(&mut [0; 8]), Err(Error::WouldBlock));
    far.write_all(b"hello").await?;
    reader.until(|own| near.poll_read_ready(own)).await?;
    // Far more than a task's budget.
    for _ in 0..1000 {
        assert_eq!(
            reader.poll(|own| near.poll_read_ready(own)),
            Poll::Ready(Ok(()))
        );
    }
    assert_eq!(near.try_peek(&mut [0; 8]), Ok(5));
    assert_eq!((near.unread(), near.peer_has_finished()), (5, false));

    // A stream that is ready wakes too.
    far.shutdown();
    let finished = |own: &mut Context| match near.poll_read_ready(own) {
        ready if near.peer_has_finished() => ready,
        _ => Poll::Pending,
    };
    reader.until(finished).await?;
    assert_eq!(near.unread(), 5);
    drop(near);
    assert_eq!(watchers.each_ref().map(Arc::strong_count), [1; 3]);
    Ok(())
}

#[rel4::test]
async fn a_waker_that_was_kept_while_there_was_room_hears_of_the_drain() -> Result<()> {
    let host = Host::start(builder()).await?;
    let (streams, bytes) = ([host.pair().await?, host.pair().await?], [1; 999]);
    let socket = UdpSocket::bind(&host.network, 0).await?;
    let _sink = UdpSocket::bind(&host.network, 7).await?;
    let [(refused, _), (cut_short, _)] = &streams;
    let watchers = [(); 3].map(|()| Watcher::new());
    let polls = [
        watchers[0].poll(|own| refused.poll_write_ready(own)),
        watchers[1].poll(|own| cut_short.poll_write_ready(own)),
        watchers[2].poll(|own| socket.poll_write_ready(own)),
    ];
    assert_eq!(polls, [Poll::Ready(Ok(())); 3]);
    while refused.try_write(&[1]).is_ok() {}
    while cut_short.try_write(&bytes) == Ok(bytes.len()) {}
    while socket.try_send_to(&bytes, local(7)).is_ok() {}
    for (index, watcher) in watchers.iter().enumerate() {
        let woken = timeout(PATIENCE, watcher.0.notified()).await;
        assert!(woken.is_ok(), "socket {index} did not wake its watcher");
    }
    Ok(())
}

#[rel4::test]
async fn listeners_and_datagrams_are_polled_until_the_stack_ends() -> Result<()> {
    let (mut host, watcher) = (Host::start(builder()).await?, Watcher::new());
    assert!(
        watcher
            .poll(|own| host.listener.poll_accept(own))
            .is_pending()
    );
    let near = TcpStream::connect(&host.network, host.address()).await?;
    watcher.0.notified().await;
    let (_far, peer) = watcher.until(|own| host.listener.poll_accept(own)).await?;
    assert_eq!(peer, near.local_addr());

    let socket = UdpSocket::bind(&host.network, 53).await?;
    assert_eq!(socket.try_peek_from(&mut [0; 8]), Err(Error::WouldBlock));
    socket.try_send_to(b"hello", local(53))?;
    watcher.until(|own| socket.poll_write_ready(own)).await?;
    watcher.until(|own| socket.poll_read_ready(own)).await?;
    let datagram = Ok((5, local(53).into()));
    assert_eq!(socket.try_peek_from(&mut [0; 8]), datagram);
    assert_eq!(socket.try_recv_from(&mut [0; 8]), datagram);

    assert!(watcher.poll(|own| socket.poll_read_ready(own)).is_pending());
    host.stack.kill().await;
    let gone = watcher.until(|own| socket.poll_read_ready(own)).await;
    assert_eq!(gone, Err(rel4::Error::Disconnected.into()));
    Ok(())
}
