//! A server, and its clients.

use alloc::vec::Vec;
use futures_util::future::try_join_all;
use rel4::ipc::{Client, Message, Options, Server};
use rel4::{Error, Resource, Result};

pub async fn echo(capacity: usize, buffer_bytes: usize) -> Result<()> {
    let options = Options::new().capacity(capacity).buffer_bytes(buffer_bytes);
    let (server, mut message) = (Server::listen_with("echo", options)?, Message::new());
    loop {
        _ = server.recv(&mut message).await.reply(&mut message);
    }
}

pub async fn call() -> Result<()> {
    let mut message = Message::from_words(&[7])?;
    Client::connect("echo").await?.call(&mut message).await?;
    assert_eq!(message.words(), [7]);
    Ok(())
}

/// Connects until it is refused, and keeps its channels.
pub async fn hog() -> Result<()> {
    let mut clients = Vec::new();
    let refusal = loop {
        match Client::connect("echo").await {
            Ok(client) => clients.push(client),
            Err(error) => break error,
        }
    };
    assert!(matches!(refusal, Error::OutOf(_)), "{refusal}");
    // However much the others have, each child gets some.
    clients[0].call(&mut Message::new()).await?;
    crate::signal_ready()?;
    core::future::pending().await
}

/// Sends a buffer of 1 MiB to a server of its own.
pub async fn large() -> Result<()> {
    const BYTES: usize = 1 << 20;
    let server = Server::listen_with("own", Options::new().buffer_bytes(BYTES))?;
    let (client, mut message) = (Client::connect("own").await?, Message::new());
    message.buffer = Some(client.buffer(BYTES).await?);
    client.send(&mut message).await?;
    drop(server.recv(&mut message).await);
    assert_eq!(message.buffer.map(|buffer| buffer.len()), Some(BYTES));
    Ok(())
}

/// Connects to a server of its own without end, so that the broker always has a request from it.
pub async fn keep_connecting() -> Result<()> {
    let _server = Server::listen_with("own", Options::new().capacity(2).buffer_bytes(4096))?;
    let connect = async |_| loop {
        for _ in 0..4 {
            match Client::connect("own").await {
                // Given enough time, it reaches its quota.
                Ok(_) | Err(Error::OutOf(Resource::Channels)) => {}
                Err(error) => return Err(error),
            }
        }
        crate::signal_ready()?;
    };
    try_join_all((0..8).map(connect)).await.map(|_: Vec<()>| ())
}
