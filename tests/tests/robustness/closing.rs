//! A close or a kill takes effect, however many are queued and whatever its thread does next.

use crate::support::{above, other_core, pause, peer};
use alloc::vec::Vec;
use futures_util::future::{join_all, try_join_all};
use rel4::cap::Notification;
use rel4::ipc::{Client, Message, Options, Server};
use rel4::process::ExitStatus;
use rel4::sync::oneshot;
use rel4::{Result, memory, thread};

fn listen() -> Result<Server> {
    Server::listen_with("closing", Options::new().capacity(2).buffer_bytes(4096))
}

async fn connect(channels: usize) -> Result<Vec<Client>> {
    try_join_all((0..channels).map(|_| Client::connect("closing"))).await
}

/// The client's thread is the higher, so it reconnects before the server's has sent most of its closes.
#[rel4::test]
async fn a_reconnect_right_after_a_server_with_many_channels_is_replaced() -> Result<()> {
    let ((connected, connect_end), (replaced, replacement)) =
        (oneshot::channel(), oneshot::channel());
    let old = listen()?;
    let client = above().spawn(async move || {
        let clients = connect(60).await?;
        for client in &clients {
            client.call(&mut Message::new()).await?;
        }
        _ = connected.send(());
        replacement.await?;
        let (last, mut message) = (&clients[59], Message::from_words(&[7])?);
        last.reconnect().await?;
        last.call(&mut message).await?;
        assert_eq!(message.words(), [7]);
        Ok(())
    });
    let (client, mut message) = (client.await?, Message::new());
    for _ in 0..60 {
        old.recv(&mut message).await.reply(&mut message)?;
    }
    connect_end.await?;

    drop(old);
    let new = listen()?;
    _ = replaced.send(());
    new.recv(&mut message).await.reply(&mut message)?;
    client.await
}

#[rel4::test]
async fn a_thread_drops_its_clients_and_blocks() -> Result<()> {
    // More than the requests that a thread can have with the broker at once.
    const CHANNELS: usize = 12;
    let all_closed = memory::allocate::<Notification>().await?;
    let signal = *all_closed;
    let serve = async move || {
        let (server, mut message, mut connections) = (listen()?, Message::new(), Vec::new());
        for _ in 0..CHANNELS {
            let request = server.recv(&mut message).await;
            connections.push(request.connection());
            request.reply(&mut message)?;
        }
        join_all(connections.iter().map(|connection| connection.closed())).await;
        signal.signal();
        Ok(())
    };
    let server = thread::Builder::new()
        .core(other_core())
        .spawn(serve)
        .await?;
    let clients = connect(CHANNELS).await?;
    for client in &clients {
        client.call(&mut Message::new()).await?;
    }
    drop(clients);
    all_closed.wait_blocking();
    server.await
}

#[rel4::test]
async fn a_blocking_kill_from_another_core() -> Result<()> {
    let mut child = peer("wait").start().await?;
    pause().await;
    let kill = async move || rel4::blocking(child.kill());
    let killer = thread::Builder::new()
        .core(other_core())
        .spawn(kill)
        .await?;
    assert_eq!(killer.await, ExitStatus::Killed);
    Ok(())
}
