//! A loop of operations that never have to wait still lets timers and other tasks run.

use crate::support::{peer, until};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::pin::pin;
use futures_util::future::{Either, select, select_all};
use futures_util::stream::{self, StreamExt};
use rel4::cap::{Endpoint, Frame, Rights};
use rel4::device::Mmio;
use rel4::ipc::{Client, Message, Options, Server};
use rel4::memory::{self, Slot};
use rel4::sync::{Mutex, Notify, Semaphore, mpsc, oneshot};
use rel4::time::{Duration, sleep, timeout};
use rel4::{Error, Result, process, sel4, thread};
use rel4_tests::ipc::{Clerk, DeskClient};

const SHORT: Duration = Duration::from_millis(1);
/// A few budgets, and less than the backlog that a test receives.
const MOST_ROUNDS: usize = 1000;

/// Checks that a loop of `operation` lets another task run, and that a time-out ends it.
async fn gives_way<T>(name: &str, mut operation: impl AsyncFnMut() -> T) {
    let has_run = Rc::new(Cell::new(false));
    let flag = has_run.clone();
    rel4::spawn(async move { flag.set(true) });
    let mut rounds = 0;
    while !has_run.get() {
        assert!(rounds < MOST_ROUNDS, "a loop of `{name}` never yields");
        operation().await;
        rounds += 1;
    }
    let endless = async {
        loop {
            operation().await;
        }
    };
    assert_eq!(timeout(SHORT, endless).await, Err::<(), _>(Error::TimedOut));
}

/// Checks a loop of each expression.
macro_rules! each_gives_way {
    ($($operation:expr),* $(,)?) => {
        $(alloc::boxed::Box::pin(gives_way(stringify!($operation), async || $operation)).await;)*
    };
}

async fn pair() -> Result<(Server, Client)> {
    let server = Server::listen_with("budget", Options::new().capacity(2048))?;
    Ok((server, Client::connect("budget").await?))
}

#[rel4::test]
async fn local_service_calls() {
    let desk = DeskClient::local(Clerk::default());
    each_gives_way!(desk.add(1).await.unwrap(), desk.divide(1, 0).await.unwrap());
}

#[rel4::test]
async fn an_open_channel() -> Result<()> {
    let (server, client) = pair().await?;
    client.send(&mut Message::new()).await?;
    let connection = server.recv(&mut Message::new()).await.connection();
    each_gives_way!(
        client.buffer(100).await.unwrap(),
        client.buffer(usize::MAX).await.err().unwrap(),
        connection.buffer(100).await.unwrap(),
        client.reconnect().await.unwrap(),
    );
    Ok(())
}

/// A sender yields when its ring is full, which a server on another core could keep from happening.
#[rel4::test]
async fn sending_to_a_server_that_keeps_up() -> Result<()> {
    let server = peer("echo").arg(256).arg(4096).serves("echo");
    let (_server, client) = (server.start().await?, Client::connect("echo").await?);
    each_gives_way!(client.send(&mut Message::new()).await.unwrap());
    Ok(())
}

#[rel4::test]
async fn receiving_a_backlog() -> Result<()> {
    let (server, client) = pair().await?;
    for _ in 0..2000 {
        client.send(&mut Message::new()).await?;
    }
    each_gives_way!(server.recv(&mut Message::new()).await);
    Ok(())
}

#[rel4::test]
async fn a_closed_channel() -> Result<()> {
    let (server, client) = pair().await?;
    client.send(&mut Message::new()).await?;
    let connection = server.recv(&mut Message::new()).await.connection();
    connection.close();
    until(|| client.is_closed()).await;
    each_gives_way!(
        client.call(&mut Message::new()).await.unwrap_err(),
        client.send(&mut Message::new()).await.unwrap_err(),
        client.buffer(100).await,
        connection.buffer(100).await,
        connection.closed().await,
    );
    Ok(())
}

#[rel4::test]
async fn sync_primitives() {
    let (mutex, permits, notify) = (Mutex::new(0), Semaphore::new(1), Notify::new());
    let (sender, mut receiver) = mpsc::channel(1);
    let (no_receiver, mut no_sender) = (mpsc::channel(1).0, mpsc::channel::<()>(1).1);
    each_gives_way!(
        *mutex.lock().await += 1,
        drop(permits.acquire().await),
        (notify.notify_one(), notify.notified().await),
        (receiver.try_recv(), sender.send(()).await),
        (sender.try_send(()), receiver.recv().await),
        no_receiver.send(()).await.unwrap_err(),
        assert_eq!(no_sender.recv().await, None),
        {
            let (_, receiver) = oneshot::channel::<()>();
            receiver.await.unwrap_err()
        },
        {
            let (sender, receiver) = oneshot::channel();
            (sender.send(()), receiver.await)
        },
    );
}

#[rel4::test]
async fn memory_requests_that_fail_or_have_nothing_to_do() -> Result<()> {
    let mapping = memory::map(1).await?;
    each_gives_way!(
        memory::map(0).await.unwrap_err(),
        memory::map(1 << 40).await.unwrap_err(),
        memory::map_range(1, 1).await.unwrap_err(),
        memory::map_tables(usize::MAX, 1).await.unwrap_err(),
        memory::map_tables(0x4000_0000, 1).await.unwrap(),
        memory::allocate_untyped(38).await.unwrap_err(),
        memory::allocate_cnode(0).await.unwrap_err(),
        mapping.physical_address(usize::MAX).await.unwrap_err(),
    );
    Ok(())
}

#[rel4::test]
async fn syscalls_on_live_and_stale_handles() -> Result<()> {
    let live = memory::allocate::<Frame>().await?;
    let frame = *memory::allocate::<Frame>().await?;
    let endpoint = *memory::allocate::<Endpoint>().await?;
    let tcb = *memory::allocate::<rel4::cap::Tcb>().await?;
    each_gives_way!(
        live.page_get_address().await.unwrap(),
        frame.page_get_address().await.unwrap_err(),
        tcb.tcb_suspend().await.unwrap_err(),
        Slot::copy(frame, Rights::READ).await.unwrap_err(),
        Mmio::map(frame).await.unwrap_err(),
        endpoint.call(&mut sel4::Message::new()).await.unwrap_err(),
        endpoint.send(&sel4::Message::new()).await.unwrap_err(),
    );
    Ok(())
}

#[rel4::test]
async fn threads_processes_and_timers() -> Result<()> {
    let mut child = peer("exit").start().await?;
    child.wait().await;
    each_gives_way!(
        child.wait().await,
        child.kill().await,
        process::Builder::new("missing")
            .start()
            .await
            .err()
            .unwrap(),
        thread::Builder::new()
            .core(99)
            .spawn(async || ())
            .await
            .unwrap_err(),
        thread::Builder::new()
            .core(99)
            .spawn_blocking(|| ())
            .await
            .unwrap_err(),
        sleep(Duration::ZERO).await,
    );
    Ok(())
}

/// `buffer_unordered` polls its futures with wakers of its own, and again as soon as they wake.
#[rel4::test]
async fn many_at_once_in_one_task() -> Result<()> {
    let (desk, mutex) = (DeskClient::local(Clerk::default()), Mutex::new(0));
    let (_server, client) = pair().await?;
    let operations = stream::iter(0..).map(async |number: usize| match number % 4 {
        0 => drop(desk.add(1).await),
        1 => drop(client.buffer(100).await),
        2 => *mutex.lock().await += 1,
        _ => drop(memory::map(0).await),
    });
    let mut operations = operations.buffer_unordered(16);
    each_gives_way!(operations.next().await);
    Ok(())
}

/// The loop is polled first, and uses up the budget each time.
#[rel4::test]
async fn a_receive_beside_an_endless_loop_in_one_task() {
    let (mutex, (sender, mut receiver)) = (Mutex::new(()), mpsc::channel(1));
    sender.try_send(7).unwrap();
    let endless = pin!(async {
        loop {
            drop(mutex.lock().await);
        }
    });
    let receive = pin!(receiver.recv());
    assert!(matches!(
        select(endless, receive).await,
        Either::Right((Some(7), _))
    ));
}

#[rel4::test]
async fn a_receive_behind_more_idle_ones_than_the_budget() {
    let (_idle, mut receivers): (Vec<_>, Vec<_>) = (0..200).map(|_| oneshot::channel()).unzip();
    let (sender, last) = oneshot::channel();
    receivers.push(last);
    sender.send(7).unwrap();
    let (value, index, _) = select_all(receivers).await;
    assert_eq!((value.ok(), index), (Some(7), 200));
}
