//! Clients, well-mannered and otherwise.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::future::pending;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rel4::cap::Notification;
use rel4::ipc::{Client, Message, Options, Server};
use rel4::{Env, Error, Resource, Result};
use rel4_tests::ipc::{DESK, DeskClient};
use rel4_tests::workshop::{WORKSHOP, WorkshopClient};

/// Makes all its calls at once, and expects each one's word doubled.
pub async fn call(name: &str, calls: usize) -> Result<()> {
    let client = Client::connect(name).await?;
    let call = async |word| {
        let mut message = Message::from_words(&[word])?;
        client.call(&mut message).await?;
        assert_eq!(message.words(), [2 * word]);
        Ok::<_, Error>(())
    };
    try_join_all((0..calls).map(call)).await.map(drop)
}

/// Sends numbered messages, and ends without waiting for anything.
pub async fn send(name: &str, messages: usize) -> Result<()> {
    let client = Client::connect(name).await?;
    for number in 0..messages {
        client.send(&mut Message::from_words(&[number])?).await?;
    }
    Ok(())
}

/// Queues far more calls than its ring holds, and never runs its runtime again.
pub async fn hog(env: Env, name: &str) -> Result<()> {
    let client = Client::connect(name).await?;
    let call = async |_| client.call(&mut Message::new()).await;
    start_and_freeze(env, (0..1000).map(call)).await
}

/// The same with calls whose results, all together, are twice the server's memory.
pub async fn hog_desk(env: Env) -> Result<()> {
    let desk = DeskClient::connect(DESK).await?;
    start_and_freeze(env, (0..256).map(|_| desk.sevens(60_000))).await
}

/// Leaves handlers waiting in the server.
pub async fn wait_at_desk(env: Env) -> Result<()> {
    let desk = DeskClient::connect(DESK).await?;
    start_and_freeze(env, (0..100).map(|_| desk.take())).await
}

async fn start_and_freeze(env: Env, calls: impl Iterator<Item: Future>) -> Result<()> {
    let mut calls = Vec::from_iter(calls.map(Box::pin));
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    let never = env.granted::<Notification>("never")?;
    // A sleep lets the runtime publish the requests and ring the server.
    rel4::time::sleep(rel4::time::Duration::from_millis(1)).await;
    env.granted::<Notification>("done")?.signal();
    never.wait_blocking();
    pending().await
}

/// Connects to itself with the largest channels, whose memory is the root's, until it is refused.
pub async fn hoard() -> Result<()> {
    let _server = Server::listen_with("hoard", Options::new().buffer_bytes(4 << 20))?;
    let mut clients = Vec::new();
    for _ in 0..7 {
        clients.push(Client::connect("hoard").await?);
    }
    assert_eq!(
        Client::connect("hoard").await.err(),
        Some(Error::OutOf(Resource::Channels))
    );
    Ok(())
}

/// Has the workshop hold as much as it will, over several connections.
pub async fn fill_workshop() -> Result<()> {
    let fill = async |_| {
        let workshop = WorkshopClient::connect(WORKSHOP).await?;
        try_join_all((0..20).map(|_| workshop.store(alloc::vec![1; 60_000]))).await
    };
    try_join_all((0..3).map(fill)).await.map(drop)
}
