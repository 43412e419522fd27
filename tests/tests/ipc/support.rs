//! Starting peers, and waiting for what they do.

use alloc::vec::Vec;
use rel4::cap::{Notification, Rights};
use rel4::ipc::{Client, Message, Options, Server};
use rel4::memory::Usage;
use rel4::memory::{self, Owned};
use rel4::process::{Builder, Child};
use rel4::time::{Duration, sleep};
use rel4::{Env, Result};
use rel4_tests::ipc::ECHO;
pub use rel4_tests::pause;
use rel4_tests::workshop::{WORKSHOP, WorkshopClient};

/// The peer in this role, on another core if there is one.
pub fn peer(role: &str) -> Builder {
    let env = Env::get();
    env.spawn_process("ipc-peer")
        .arg(role)
        .core(1 % env.cores())
}

/// The peer's raw server, and a client of it.
pub async fn echo(capacity: usize) -> Result<(Child, Client)> {
    let child = peer("echo").arg(capacity).serves(ECHO).start().await?;
    Ok((child, Client::connect(ECHO).await?))
}

/// The peer's workshop, and two clients of it. The second is for looking on.
pub async fn workshop() -> Result<(Child, WorkshopClient, WorkshopClient)> {
    let child = peer("workshop").serves(WORKSHOP).start().await?;
    let connect = || WorkshopClient::connect(WORKSHOP);
    Ok((child, connect().await?, connect().await?))
}

/// Waits until this many of the workshop's handlers and streams run.
pub async fn until_running(workshop: &WorkshopClient, count: usize) {
    until(async || workshop.counts().await.expect("it answers").running == count).await;
}

/// Waits until the workshop holds nearly as many calls of 60 kB as fit in one process's share of 1 MiB.
pub async fn until_share_is_full(workshop: &WorkshopClient) {
    until(async || workshop.counts().await.expect("it answers").running >= 16).await;
}

/// Both ends of a channel in this thread, for tests that decide the order of every step.
pub async fn pair(options: Options) -> Result<(Server, Client)> {
    let server = Server::listen_with("pair", options)?;
    Ok((server, Client::connect("pair").await?))
}

pub fn message(label: u32, words: &[usize]) -> Message {
    let mut message = Message::from_words(words).expect("the words fit");
    message.label = label;
    message
}

/// Calls, and returns the words of the reply.
pub async fn ask(client: &Client, label: u32, words: &[usize]) -> Result<Vec<usize>> {
    let mut message = message(label, words);
    client.call(&mut message).await?;
    Ok(message.words().to_vec())
}

/// What is free once closed channels have been released, which takes several exchanges with the broker.
pub async fn settled_usage() -> Usage {
    let (mut usage, mut unchanged) = (rel4::memory::usage(), 0);
    while unchanged < 8 {
        pause().await;
        let before = core::mem::replace(&mut usage, rel4::memory::usage());
        unchanged = if usage == before { unchanged + 1 } else { 0 };
    }
    usage
}

/// The same, once the blocking helpers of earlier tests have been idle long enough to end.
pub async fn idle_usage() -> Usage {
    sleep(Duration::from_millis(600)).await;
    settled_usage().await
}

/// Waits until `condition` holds. If it never does, the test runs out of time.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        pause().await;
    }
}

/// A notification that a peer signals when it is ready.
pub struct Done(Owned<Notification>);

impl Done {
    pub async fn new() -> Result<Self> {
        memory::allocate().await.map(Self)
    }

    pub fn grant(&self, peer: Builder) -> Builder {
        peer.grant_badged("done", *self.0, Rights::WRITE, 1)
    }

    pub async fn wait(&self) {
        until(async || self.0.poll() != 0).await;
    }
}

/// Starts a peer in one of the `hog` roles, and waits until its ring is full.
pub async fn start_hog(hog: Builder) -> Result<(Child, Owned<Notification>)> {
    let (done, never) = (
        Done::new().await?,
        memory::allocate::<Notification>().await?,
    );
    let child = done
        .grant(hog)
        .grant("never", *never, Rights::READ)
        .start()
        .await?;
    done.wait().await;
    Ok((child, never))
}
