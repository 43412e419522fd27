//! A plain receive also takes the signals of the thread's bound notification. On a thread with a
//! runtime those are the wake-ups of its tasks, and none may be lost.

use crate::support::{pause, poll_once};
use core::pin::pin;
use rel4::cap::{Endpoint, Notification};
use rel4::ipc::{Client, Server};
use rel4::memory::{Slot, allocate};
use rel4::sel4::Message;
use rel4::{Result, thread};

/// Runs `receive` while the broker's signal for a connect is pending, which must then end. An empty
/// message follows, for a receive that the signal does not end.
async fn connects_after(receive: impl FnOnce(Endpoint, &mut Message)) -> Result<()> {
    let endpoint = allocate::<Endpoint>().await?;
    let (start, bound) = (
        allocate::<Notification>().await?,
        allocate::<Notification>().await?,
    );
    let (to, on_start, to_bound) = (*endpoint, *start, *bound);
    let below = thread::Builder::new().priority(thread::DEFAULT_PRIORITY - 1);
    let server = below.spawn(move || async move {
        on_start.wait_blocking();
        let server = Server::listen("late");
        to_bound.signal();
        to.try_send(&Message::new());
        on_start.wait_blocking();
        server.map(drop)
    });
    let server = server.await?;
    let mut connect = pin!(Client::connect("late"));
    for _ in 0..4 {
        assert!(poll_once(connect.as_mut()).await.is_pending());
        pause().await;
    }
    start.signal();
    bound.wait_blocking();
    receive(*endpoint, &mut Message::new());
    connect.await?;
    start.signal();
    server.await
}

#[rel4::test]
async fn try_recv_leaves_a_wake_up_to_the_runtime() -> Result<()> {
    connects_after(|endpoint, message| assert_eq!(endpoint.try_recv(message), 0)).await
}

#[rel4::test]
async fn recv_blocking_passes_a_wake_up_on() -> Result<()> {
    connects_after(|endpoint, message| _ = endpoint.recv_blocking(message)).await
}

#[rel4::test]
async fn reply_recv_blocking_passes_a_wake_up_on() -> Result<()> {
    connects_after(|endpoint, message| _ = endpoint.reply_recv_blocking(message)).await
}

#[rel4::test]
async fn a_signal_brings_no_capability_to_a_thread_without_a_runtime() -> Result<()> {
    let (endpoint, bound) = (
        allocate::<Endpoint>().await?,
        allocate::<Notification>().await?,
    );
    let slot = Slot::new()?;
    let (endpoint, bound, path) = (*endpoint, *bound, slot.path());
    let receiver = thread::Builder::new().spawn_blocking(move || {
        thread::tcb().tcb_bind_notification_blocking(bound)?;
        bound.signal();
        let mut message = Message::new();
        message.attach_capability(endpoint);
        message.receive_capability_in(path);
        endpoint.reply_recv_blocking(&mut message);
        Ok::<_, rel4::Error>(message.received_capability())
    });
    assert!(!receiver.await?.await?);
    Ok(())
}
