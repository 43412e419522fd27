//! Plain seL4 IPC through operations: `c/operations.c`.

use crate::{echo, peer};
use futures_util::future::try_join_all;
use rel4::cap::{Endpoint, Notification, Rights};
use rel4::ipc::{self, Client, Server};
use rel4::sel4::Message;
use rel4::time::{Duration, sleep};
use rel4::{Env, Result, thread};

#[rel4::test]
async fn messages_badges_and_capabilities_pass_between_operations() -> Result<()> {
    peer::run("own_operations", |peer| peer).await
}

#[rel4::test]
async fn an_operation_is_cancelled_refused_or_interrupted() -> Result<()> {
    peer::run("ended_operations", |peer| peer).await
}

#[rel4::test]
async fn a_blocking_server_answers_64_calls_in_flight() -> Result<()> {
    let owned = Env::get().allocate::<Endpoint>().await?;
    let endpoint = *owned;
    let server = thread::Builder::new().spawn_blocking(move || {
        let mut message = Message::new();
        for _ in 0..8 * 64 {
            endpoint.recv_blocking(&mut message);
            message.words_mut()[0] *= 2;
            rel4::sel4::reply_blocking(&message);
        }
    });
    let server = server.await?;
    peer::run("plain_client", |peer| {
        peer.grant("server", endpoint, Rights::all())
    })
    .await?;
    server.await;
    Ok(())
}

#[rel4::test]
async fn a_server_answers_blocking_and_async_clients() -> Result<()> {
    let endpoint = Env::get().allocate::<Endpoint>().await?;
    let _server = peer::start("plain_server", |peer| {
        peer.grant("own", *endpoint, Rights::READ)
    })
    .await?;
    let call = async |word| {
        let mut message = Message::from_words(&[word])?;
        match word < 100 {
            true => endpoint.call_blocking(&mut message),
            false => endpoint.call(&mut message).await?,
        }
        assert_eq!(message.words(), [2 * word]);
        Result::<()>::Ok(())
    };
    try_join_all((0..120).map(call)).await.map(drop)
}

#[rel4::test]
async fn one_wait_ends_for_each_kind_of_source() -> Result<()> {
    let env = Env::get();
    let endpoint = env.allocate::<Endpoint>().await?;
    let notification = env.allocate::<Notification>().await?;
    let server = Server::listen(echo::NAME)?;
    let child = peer::start("all_sources", |peer| {
        (peer.uses(echo::NAME).serves("c"))
            .grant("endpoint", *endpoint, Rights::READ)
            .grant("notification", *notification, Rights::READ)
    });
    let (child, mut message) = (child.await?, ipc::Message::new());
    let mut held = Some(server.recv(&mut message).await);
    let client = Client::connect("c").await?;
    for source in [3, 1, 4, 2] {
        // Most likely the peer is asleep by then.
        sleep(Duration::from_millis(5)).await;
        match source {
            1 => endpoint.send(&Message::new()).await?,
            2 => notification.signal(),
            3 => client.send(&mut message).await?,
            _ => held
                .take()
                .expect("it is answered once")
                .reply(&mut message)?,
        }
        server.recv(&mut message).await;
        assert_eq!(message.words(), [source]);
    }
    peer::succeeds(child).await
}

#[rel4::test]
async fn a_wait_sees_the_answer_to_an_operation_that_was_invoked() -> Result<()> {
    peer::run("invoked_operations", |peer| peer).await
}

#[rel4::test]
async fn a_blocking_receive_takes_signals_and_the_ring_loses_nothing() -> Result<()> {
    let env = Env::get();
    let endpoint = env.allocate::<Endpoint>().await?;
    let notification = env.allocate::<Notification>().await?;
    let child = peer::start("blocking_receive", |peer| {
        (peer.serves("c").core(0))
            .grant("endpoint", *endpoint, Rights::READ)
            .grant("notification", *notification, Rights::READ)
    });
    let (child, endpoint, notification) = (child.await?, *endpoint, *notification);
    let sender = thread::Builder::new()
        .core(0)
        .priority(1)
        .spawn(move || async move {
            notification.signal();
            let client = Client::connect("c").await?;
            client.send(&mut ipc::Message::new()).await?;
            endpoint.send(&Message::new()).await
        });
    sender.await?.await?;
    peer::succeeds(child).await
}
