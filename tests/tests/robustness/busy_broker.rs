//! A thread's other tasks go on while its connects and closes wait for the broker, and no child
//! keeps the broker to itself.

use crate::support::{Flag, pause, peer, require, until};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use futures_util::future::{join, try_join_all};
use rel4::cap::Rights;
use rel4::ipc::{Client, Message, Server};
use rel4::process::ExitStatus;
use rel4::task::yield_now;
use rel4::{Env, Result, thread};

static IS_READY: AtomicBool = AtomicBool::new(false);
static IS_BROKER_BUSY: AtomicBool = AtomicBool::new(false);

/// More than the requests that a thread can have with the broker at once.
const CHANNELS: usize = 12;

async fn connect_and_close() -> Result<()> {
    let (server, spare) = (Server::listen("busy")?, Server::listen("spare")?);
    let mut clients = try_join_all((0..CHANNELS).map(|_| Client::connect("busy"))).await?;
    let round_trip = async |client: &Client| {
        let serve = async {
            let mut message = Message::new();
            server.recv(&mut message).await.reply(&mut message)
        };
        let (called, served) = join(client.call(&mut Message::new()), serve).await;
        called.and(served)
    };
    for client in &clients {
        round_trip(client).await?;
    }
    IS_READY.store(true, SeqCst);
    while !IS_BROKER_BUSY.load(SeqCst) {
        yield_now().await;
    }

    drop(spare);
    let connected = Rc::new(Cell::new(0));
    let connects = Vec::from_iter((0..CHANNELS).map(|_| {
        let connected = connected.clone();
        rel4::spawn(async move {
            Client::connect("busy")
                .await
                .inspect(|_| connected.update(|count| count + 1))
        })
    }));
    clients.truncate(1);
    for _ in 0..100 {
        round_trip(&clients[0]).await?;
    }
    assert_eq!(connected.get(), 0);
    IS_BROKER_BUSY.store(false, SeqCst);

    for connect in connects {
        round_trip(&connect.await??).await?;
    }
    Ok(())
}

#[rel4::test]
async fn calls_go_on_beside_connects_and_closes() -> Result<()> {
    require!(Env::get().cores() > 1, "the busy broker takes a whole core");
    let keep_busy = || {
        IS_BROKER_BUSY.store(true, SeqCst);
        while IS_BROKER_BUSY.load(SeqCst) {
            core::hint::spin_loop();
        }
    };
    let mut child = peer("wait")
        .core(0)
        .reset_devices(keep_busy)
        .start()
        .await?;
    let worker = thread::Builder::new()
        .core(1)
        .spawn(connect_and_close)
        .await?;
    until(|| IS_READY.load(SeqCst)).await;
    child.kill().await;
    worker.await
}

/// The killer shares the broker's core, at a lower priority.
#[rel4::test]
async fn a_child_that_keeps_connecting_to_itself_can_be_killed() -> Result<()> {
    let ready = Flag::new().await?;
    let child = peer("keep-connecting").serves("own").uses("own");
    let child = child.grant("ready", ready.badged, Rights::WRITE);
    let mut child = child.start().await?;
    until(|| ready.take()).await;
    for _ in 0..20 {
        pause().await;
        thread::yield_now();
    }
    assert_eq!(child.kill().await, ExitStatus::Killed);
    Ok(())
}
