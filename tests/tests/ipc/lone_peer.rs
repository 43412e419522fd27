//! A thread with one channel, to its own core, has a shorter loop. It must still see to everything else.

use crate::support::{ask, pause, peer};
use futures_util::future::{join, try_join};
use rel4::cap::Notification;
use rel4::ipc::{Client, Server};
use rel4::{Error, Result, memory, thread};
use rel4_tests::ipc::ECHO;

/// The first call's sleep leads to that loop, and the second call is made in it.
async fn enter(client: &Client) -> Result<()> {
    for word in [1, 2] {
        assert_eq!(ask(client, 0, &[word]).await?.len(), 1);
    }
    Ok(())
}

#[rel4::test]
async fn a_thread_with_one_peer_still_sees_its_other_events() -> Result<()> {
    let body = async || {
        let echo = peer("echo").arg(2).core(thread::core()).serves(ECHO);
        let mut child = echo.start().await?;
        let client = Client::connect(ECHO).await?;
        enter(&client).await?;
        pause().await;

        enter(&client).await?;
        let allocate = memory::allocate::<Notification>;
        try_join(allocate(), allocate()).await?;

        enter(&client).await?;
        let other = thread::Builder::new().spawn_blocking(|| 7).await?;
        enter(&client).await?;
        assert_eq!(other.await, 7);

        enter(&client).await?;
        let second = Client::connect(ECHO).await?;
        enter(&second).await?;
        drop(second);

        // Dropping a server publishes the call outside the loop.
        let server = Server::listen("unused")?;
        enter(&client).await?;
        (join(ask(&client, 0, &[3]), async { drop(server) }).await).0?;

        enter(&client).await?;
        child.kill().await;
        assert_eq!(enter(&client).await, Err(Error::Disconnected));
        Ok(())
    };
    thread::Builder::new().spawn(body).await?.await
}
