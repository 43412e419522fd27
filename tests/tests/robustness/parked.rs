//! A thread with many channels stops watching the idle ones. They must still deliver.

use crate::support::{other_core, until};
use alloc::vec::Vec;
use futures_util::future::{join, select, try_join_all};
use rel4::ipc::{Client, Message, Options, Server};
use rel4::sync::{mpsc, oneshot};
use rel4::time::{Duration, sleep, timeout};
use rel4::{Error, Result, task, thread};

/// More than the vectors for parked channels, so that some share one.
const CHANNELS: usize = 40;

/// Takes enough turns and sleeps for the thread to park each channel that has no message meanwhile.
async fn idle() {
    for _ in 0..16 {
        sleep(Duration::from_micros(200)).await;
    }
    for _ in 0..1000 {
        task::yield_now().await;
    }
}

async fn never_sleep() {
    loop {
        task::yield_now().await;
    }
}

async fn serve(is_busy: bool, stop: oneshot::Receiver<()>) -> Result<()> {
    let server = Server::listen_with("parked", Options::new().capacity(2).buffer_bytes(4096))?;
    if is_busy {
        rel4::spawn(never_sleep());
    }
    let answer = async {
        loop {
            let mut message = Message::new();
            let request = server.recv(&mut message).await;
            // The client parks the channel before the reply, and this thread does after it.
            let is_late = message.label != 0;
            if is_late {
                idle().await;
                idle().await;
            }
            message.words_mut()[0] += 1;
            _ = request.reply(&mut message);
            if is_late {
                idle().await;
            }
        }
    };
    select(core::pin::pin!(answer), stop).await;
    Ok(())
}

async fn ask(client: &Client, number: usize, is_late: bool) -> Result<()> {
    let mut message = Message::from_words(&[number])?;
    message.label = is_late.into();
    client.call(&mut message).await?;
    assert_eq!(message.words(), [number + 1]);
    Ok(())
}

async fn call(is_busy: bool, stop: oneshot::Sender<()>) -> Result<()> {
    let clients = try_join_all((0..CHANNELS).map(|_| Client::connect("parked"))).await?;
    if is_busy {
        rel4::spawn(never_sleep());
    }
    for number in [0, CHANNELS - 1, 7, 0] {
        let (asked, ()) = join(ask(&clients[number], number, true), idle()).await;
        asked?;
        idle().await;
        idle().await;
    }
    let all = clients
        .iter()
        .enumerate()
        .map(|(number, client)| ask(client, number, false));
    try_join_all(all).await?;

    // A parked channel must also learn that its peer has gone.
    idle().await;
    drop(stop);
    until(|| clients.iter().all(Client::is_closed)).await;
    assert_eq!(ask(&clients[1], 1, false).await, Err(Error::Disconnected));
    Ok(())
}

async fn exchange(is_server_busy: bool, is_client_busy: bool) -> Result<()> {
    let (stop, stopped) = oneshot::channel();
    let server = thread::Builder::new().core(other_core());
    let server = server.spawn(move || serve(is_server_busy, stopped)).await?;
    thread::Builder::new()
        .spawn(move || call(is_client_busy, stop))
        .await?
        .await?;
    server.await
}

#[rel4::test]
async fn between_threads_that_sleep() -> Result<()> {
    exchange(false, false).await
}

#[rel4::test]
async fn to_a_server_that_never_sleeps() -> Result<()> {
    exchange(true, false).await
}

#[rel4::test]
async fn to_a_client_that_never_sleeps() -> Result<()> {
    exchange(false, true).await
}

/// Keeps the buffers of two requests, and drops one for each order, once the client has gone to sleep.
async fn keep_buffers(mut orders: mpsc::Receiver<()>) -> Result<()> {
    let server = Server::listen_with("keeper", Options::new().capacity(2).buffer_bytes(4096))?;
    let (mut kept, mut message) = (Vec::new(), Message::new());
    for _ in 0..2 {
        let request = server.recv(&mut message).await;
        kept.push(message.buffer.take());
        request.reply(&mut message)?;
    }
    while orders.recv().await.is_some() {
        idle().await;
        kept.pop();
    }
    Ok(())
}

#[rel4::test]
async fn a_wait_for_a_buffer_after_one_that_timed_out() -> Result<()> {
    let (order, orders) = mpsc::channel(1);
    let server = thread::Builder::new()
        .spawn(move || keep_buffers(orders))
        .await?;
    let clients = try_join_all((0..6).map(|_| Client::connect("keeper"))).await?;
    let client = &clients[0];
    for _ in 0..2 {
        let mut message = Message::new();
        message.buffer = Some(client.buffer(2048).await?);
        client.call(&mut message).await?;
    }
    let waited = timeout(Duration::from_millis(2), client.buffer(4096)).await;
    assert_eq!(waited.err(), Some(Error::TimedOut));

    // The first half comes back while the channel is parked, and the second during the next wait.
    idle().await;
    order.send(()).await.unwrap();
    for _ in 0..3 {
        idle().await;
    }
    order.send(()).await.unwrap();
    client.buffer(4096).await?;
    drop(order);
    server.await
}
