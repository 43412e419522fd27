//! A server, and its clients.

use alloc::vec::Vec;
use rel4::ipc::{Client, Message, Options, Server};
use rel4::{Error, Result};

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
