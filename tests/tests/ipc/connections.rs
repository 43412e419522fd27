//! Connecting, losing the peer, and connecting again.

use crate::support::{ask, echo, pair, pause, peer, until};
use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use rel4::ipc::{Client, Message, Options, Server};
use rel4::process::ExitStatus;
use rel4::{Error, Resource, Result, memory};
use rel4_tests::ipc::{ECHO, op};

#[rel4::test]
async fn killing_the_server_fails_fifty_calls_and_a_restart_serves_again() -> Result<()> {
    let (mut child, client) = echo(256).await?;
    let pending = join_all((0..50).map(|_| ask(&client, op::HOLD, &[])));
    let kill = async {
        until(async || ask(&client, op::COUNT, &[]).await == Ok([50].into())).await;
        child.kill().await
    };
    let (results, status) = join(pending, kill).await;
    assert_eq!(
        (results, status),
        (
            alloc::vec![Err(Error::Disconnected); 50],
            ExitStatus::Killed
        )
    );

    child.restart().await?;
    assert_eq!(ask(&client, op::COUNT, &[]).await, Err(Error::Disconnected));
    client.reconnect().await?;
    assert_eq!(ask(&client, op::COUNT, &[]).await?, [0]);
    Ok(())
}

#[rel4::test]
async fn a_crash_fails_even_the_calls_that_wait_for_room() -> Result<()> {
    let (mut child, client) = echo(4).await?;
    let labels = [op::HOLD, op::PANIC].into_iter().chain([op::HOLD; 10]);
    let results = join_all(labels.map(|label| ask(&client, label, &[]))).await;
    assert_eq!(results, alloc::vec![Err(Error::Disconnected); 12]);
    assert_eq!(child.wait().await, ExitStatus::Exited(101));
    Ok(())
}

#[rel4::test]
async fn reconnecting_right_after_a_restart_reaches_the_new_server() -> Result<()> {
    let (mut child, client) = echo(8).await?;
    for word in 0..3 {
        rel4::blocking(child.kill());
        let (reconnected, restarted) = join(client.reconnect(), child.restart()).await;
        reconnected.and(restarted)?;
        assert_eq!(ask(&client, op::DOUBLE, &[word]).await?, [2 * word]);
    }
    Ok(())
}

#[rel4::test]
async fn a_thread_that_never_sleeps_learns_of_its_peers() -> Result<()> {
    let load = rel4::spawn(async {
        loop {
            rel4::task::yield_now().await;
        }
    });
    let (mut child, client) = echo(8).await?;
    let (result, _) = join(ask(&client, op::HOLD, &[]), child.kill()).await;
    load.abort();
    assert_eq!(result, Err(Error::Disconnected));
    Ok(())
}

#[rel4::test]
async fn a_server_learns_that_a_client_has_died() -> Result<()> {
    let server = Server::listen("parent")?;
    let mut child = peer("call")
        .arg("parent")
        .arg(1)
        .uses("parent")
        .start()
        .await?;
    let request = server.recv(&mut Message::new()).await;
    let connection = request.connection();
    assert!(!connection.is_closed());
    child.kill().await;
    connection.closed().await;
    assert_eq!(request.reply(&mut Message::new()), Err(Error::Disconnected));
    Ok(())
}

#[rel4::test]
async fn a_server_can_close_one_client_or_all() -> Result<()> {
    let (server, first) = pair(Options::new()).await?;
    let second = Client::connect("pair").await?;
    let close = async { server.recv(&mut Message::new()).await.connection().close() };
    let close = async {
        close.await;
        until(async || first.is_closed()).await;
    };
    assert!(join(ask(&first, 0, &[]), close).await.0.is_err());
    assert!(!second.is_closed());
    drop(server);
    assert_eq!(ask(&second, 0, &[]).await, Err(Error::Disconnected));
    Server::listen("pair").map(drop)
}

#[rel4::test]
async fn a_client_waits_for_its_server() -> Result<()> {
    let mut client = pin!(Client::connect(ECHO));
    assert!(client.as_mut().now_or_never().is_none());
    let _child = peer("echo").arg(8).serves(ECHO).start().await?;
    assert_eq!(ask(&client.await?, op::DOUBLE, &[4]).await?, [8]);
    Ok(())
}

#[rel4::test]
async fn bad_names_and_options_are_refused() -> Result<()> {
    let longest = "n".repeat(64);
    let _server = Server::listen_with(&longest, Options::new().protocol(u64::MAX))?;
    Client::connect_with(&longest, u64::MAX).await?;
    assert_eq!(
        Client::connect(&longest).await.err(),
        Some(Error::VersionMismatch)
    );
    assert_eq!(Server::listen(&longest).err(), Some(Error::NameInUse));
    let options = Options::new();
    for refusal in [
        Server::listen(&"n".repeat(65)).err(),
        Client::connect(&"n".repeat(65)).await.err(),
        Server::listen_with("n", options.capacity(3)).err(),
        Server::listen_with("n", options.capacity(8192)).err(),
        Server::listen_with("n", options.buffer_bytes(0)).err(),
    ] {
        assert!(
            matches!(refusal, Some(Error::InvalidInput(_))),
            "{refusal:?}"
        );
    }
    Ok(())
}

#[rel4::test]
async fn running_out_of_channels_or_names_says_so() -> Result<()> {
    // Channels of earlier tests count until this thread has let go of them.
    pause().await;
    let _server = Server::listen_with("small", Options::new().capacity(2).buffer_bytes(4096))?;
    let mut clients = Vec::new();
    let error = loop {
        match Client::connect("small").await {
            Ok(client) => clients.push(client),
            Err(error) => break error,
        }
    };
    assert_eq!(
        (clients.len(), error.to_string()),
        (256, "out of channels".into())
    );
    let full = memory::usage();
    clients.pop();
    until(async || Client::connect("small").await.is_ok()).await;
    drop(clients);
    until(async || memory::usage().free_memory > full.free_memory + 250 * 6 * 4096).await;

    let servers = Vec::from_iter((1..=64).map(|number| Server::listen(&format!("{number}"))));
    assert!(servers[..63].iter().all(Result::is_ok));
    assert_eq!(
        servers[63].as_ref().err(),
        Some(&Error::OutOf(Resource::Names))
    );
    Ok(())
}

#[rel4::test]
async fn a_childs_channels_take_at_most_64_mib() -> Result<()> {
    let mut child = peer("hoard").serves("hoard").uses("hoard").start().await?;
    assert!(child.wait().await.success());
    Ok(())
}
