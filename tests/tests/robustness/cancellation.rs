//! Dropping a future neither waits for long nor leaks.

use crate::support::{leaks_nothing, pause, poll_once, require};
use core::pin::pin;
use rel4::cap::{CapKind, Capability, Frame, ObjectType, Rights};
use rel4::ipc::{Client, Message, Options, Server};
use rel4::memory::{self, Slot};
use rel4::syscall::{Policy, set_policy};
use rel4::{Env, Result};
use rel4_sys::trap;

const SMALL: Options = Options::new().capacity(2).buffer_bytes(4096);

#[rel4::test]
async fn a_dropped_syscall_does_not_wait_for_a_revoke_before_it() -> Result<()> {
    require!(Env::get().has_extensions(), "each syscall is a trap");
    // No other core takes the queue, so what has not run stays so until this thread goes on.
    set_policy(Policy::OwnCore);
    let (untyped, cnode) = (
        memory::allocate_untyped(16).await?,
        memory::allocate_cnode(8).await?,
    );
    let (frame, last, copy) = (
        memory::allocate::<Frame>().await?,
        Slot::new()?,
        Slot::new()?,
    );
    untyped
        .untyped_retype(ObjectType::Endpoint, 0, *cnode, 0, 256)
        .await?;
    untyped
        .untyped_retype(ObjectType::Endpoint, 0, Env::get().cspace(), last.cptr(), 1)
        .await?;

    drop(untyped);
    let behind = copy.path().cnode_copy(frame.path(), Rights::READ);
    assert!(poll_once(pin!(behind)).await.is_pending());
    // A raw trap, since `Slot::kind` runs the queue first.
    assert_eq!(
        CapKind::from_raw(trap::identify(last.cptr())),
        Some(CapKind::Endpoint)
    );

    assert_eq!((last.kind(), copy.kind()), (CapKind::Null, CapKind::Frame));
    set_policy(Policy::Adaptive);
    Ok(())
}

/// Drops a connect after this many polls. With `is_answered`, the last one's answer has come by then.
async fn drop_connect(polls: usize, is_answered: bool) {
    let mut connect = pin!(Client::connect("dropped"));
    for poll in 1..=polls {
        if poll_once(connect.as_mut()).await.is_ready() {
            return;
        }
        if poll < polls || is_answered {
            pause().await;
        }
    }
}

#[rel4::test]
async fn a_connect_that_is_dropped_at_any_step_leaks_nothing() -> Result<()> {
    let _server = Server::listen_with("dropped", SMALL)?;
    leaks_nothing(async || {
        for polls in 1..5 {
            drop_connect(polls, false).await;
            drop_connect(polls, true).await;
        }
        Ok(())
    })
    .await
}

#[rel4::test]
async fn a_connect_that_is_dropped_before_a_server_listens_leaks_nothing() -> Result<()> {
    leaks_nothing(async || {
        drop_connect(2, true).await;
        Server::listen_with("dropped", SMALL).map(drop)
    })
    .await
}

#[rel4::test]
async fn dropped_connects_do_not_count_against_the_channel_limit() -> Result<()> {
    let server = Server::listen_with("dropped", SMALL)?;
    for _ in 0..10 {
        for _ in 0..30 {
            drop_connect(1, false).await;
        }
        Client::connect("dropped")
            .await?
            .send(&mut Message::new())
            .await?;
        server.recv(&mut Message::new()).await;
    }
    Ok(())
}
