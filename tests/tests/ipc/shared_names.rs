//! Several threads that serve one name.

use crate::support::until;
use alloc::vec::Vec;
use futures_util::future::select;
use rel4::ipc::{Options, Server};
use rel4::sync::oneshot;
use rel4::{Env, Error, Result, thread};
use rel4_tests::workshop::{Bench, WorkshopClient, WorkshopServer};

const NAME: &str = "workshops";

async fn connect() -> Result<(WorkshopClient, usize)> {
    let client = WorkshopClient::connect(NAME).await?;
    let (_, server) = client.who().await?;
    Ok((client, server))
}

#[rel4::test]
async fn each_client_goes_to_the_thread_that_has_the_fewest() -> Result<()> {
    let mut threads = Vec::new();
    for number in 0..3 {
        let ((stop, stopped), (listens, listening)) =
            (oneshot::channel::<()>(), oneshot::channel());
        let serve = async move || {
            let server = rel4::spawn(WorkshopServer::serve_shared(NAME, Bench::new(number)));
            rel4::task::yield_now().await;
            _ = listens.send(());
            select(server, stopped).await;
        };
        let builder = thread::Builder::new().core(number % Env::get().cores());
        threads.push((stop, builder.spawn(serve).await?));
        listening.await.expect("the thread starts");
    }
    let mut clients = Vec::new();
    for expected in [0, 1, 2, 0, 1, 2] {
        clients.push(connect().await?);
        assert_eq!(clients.last().map(|(_, server)| *server), Some(expected));
    }
    drop(clients.remove(1));
    until(async || {
        clients[3]
            .0
            .departed()
            .await
            .is_ok_and(|all| all.len() == 1)
    })
    .await;
    assert_eq!(connect().await?.1, 1);

    // The clients of a thread that ends go to the others when they reconnect.
    let (stop, first) = threads.remove(0);
    drop(stop);
    first.await;
    let (client, _) = &clients[0];
    assert_eq!(client.who().await, Err(Error::Disconnected));
    client.reconnect().await?;
    assert_ne!(client.who().await?.1, 0);
    for (stop, thread) in threads {
        drop(stop);
        thread.await;
    }
    Ok(())
}

#[rel4::test]
async fn only_servers_that_agree_share_a_name() -> Result<()> {
    let (shared, listen) = (Options::new().shared(), |options| {
        Server::listen_with(NAME, options)
    });
    let alone = listen(Options::new())?;
    assert_eq!(listen(shared).err(), Some(Error::NameInUse));
    drop(alone);
    let _both = (listen(shared)?, listen(shared)?);
    assert_eq!(listen(Options::new()).err(), Some(Error::NameInUse));
    assert_eq!(
        listen(shared.protocol(1)).err(),
        Some(Error::VersionMismatch)
    );
    Ok(())
}
