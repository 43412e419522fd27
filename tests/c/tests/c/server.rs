//! Clients of the C server: `c/server.c`.

use crate::echo::{BUFFER_BYTES, CAPACITY, NAME, ask, label, start_in_c};
use crate::peer;
use alloc::vec::Vec;
use futures_util::future::{join, join_all, try_join_all};
use rel4::cap::{Notification, Rights};
use rel4::ipc::{Client, Message, SharedMemory};
use rel4::memory::{self, Slot};
use rel4::time::{Duration, Instant, sleep};
use rel4::{Env, Error, Result};

/// The words of the server's reply to `label::REPORT`.
#[derive(Clone, Copy)]
pub enum Report {
    OneWay,
    Held,
    Closed,
    LastRefusal,
    Process,
}

const UNSUPPORTED_CAPABILITY: usize = 51;
const UNSUPPORTED_TRANSFER: usize = 52;

async fn report(client: &Client, which: Report) -> Result<usize> {
    Ok(ask(client, label::REPORT, 0).await?[which as usize])
}

pub async fn until_report(client: &Client, which: Report, value: usize) -> Result<()> {
    while report(client, which).await? != value {
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

#[rel4::test]
async fn several_clients_have_many_calls_in_flight() -> Result<()> {
    let (_server, first) = start_in_c().await?;
    let others = try_join_all((0..3).map(|_| Client::connect(NAME))).await?;
    let answers = try_join_all((0..400).map(|word| ask(&others[word % 3], label::DOUBLE, word)));
    assert!(answers.await?.concat().into_iter().eq((0..800).step_by(2)));

    let held = try_join_all((1..CAPACITY).map(|word| ask(&first, label::HOLD, word)));
    let (held, released) = join(held, ask(&first, label::RELEASE, 0)).await;
    assert!(held?.concat().into_iter().eq((2..2 * CAPACITY).step_by(2)));
    assert_eq!(released?, [0]);

    assert_eq!(ask(&first, label::DROP, 0).await, Err(Error::Unanswered));
    for _ in 0..40 {
        first.send(&mut Message::new()).await?;
    }
    assert_eq!(report(&first, Report::OneWay).await?, 40);
    Ok(())
}

#[rel4::test]
async fn replies_wait_for_the_buffers_that_a_client_keeps() -> Result<()> {
    let (_server, client) = start_in_c().await?;
    let reverse = async |length: usize| {
        let bytes = Vec::from_iter((0..length).map(|index| (index % 251) as u8));
        let mut message = Message::new();
        (message.buffer.insert(client.buffer(length).await?)).write(0, &bytes)?;
        client.call(&mut message).await?;
        let buffer = message.buffer.expect("the reply has one");
        assert!(buffer.to_vec().into_iter().rev().eq(bytes));
        Result::<_>::Ok(buffer)
    };
    let all = reverse(BUFFER_BYTES).await?;
    let waiting =
        try_join_all([1, 9000, 257, 12000].map(async |length| reverse(length).await.map(drop)));
    let plain = async {
        sleep(Duration::from_millis(5)).await;
        let answer = ask(&client, label::DOUBLE, 4).await;
        // Only the buffer's return can wake the server now.
        sleep(Duration::from_millis(5)).await;
        drop(all);
        answer
    };
    let (waiting, plain) = join(waiting, plain).await;
    assert_eq!((waiting?.len(), plain?), (4, [8].into()));
    Ok(())
}

#[rel4::test]
async fn a_request_with_a_capability_or_shared_memory_is_dropped() -> Result<()> {
    let (_server, client) = start_in_c().await?;
    let notification = memory::allocate::<Notification>().await?;
    let mut message = Message::new();
    message.capability = Some(Slot::copy(*notification, Rights::WRITE).await?);
    assert_eq!(client.call(&mut message).await, Err(Error::Unanswered));
    assert_eq!(
        report(&client, Report::LastRefusal).await?,
        UNSUPPORTED_CAPABILITY
    );
    message.transfer = Some(client.share(&SharedMemory::new(1).await?).await?);
    assert_eq!(client.call(&mut message).await, Err(Error::Unanswered));
    assert_eq!(
        report(&client, Report::LastRefusal).await?,
        UNSUPPORTED_TRANSFER
    );
    Ok(())
}

#[rel4::test]
async fn a_client_that_finds_no_room_is_disconnected() -> Result<()> {
    let (_server, _first) = start_in_c().await?;
    let mut others = try_join_all((0..7).map(|_| Client::connect(NAME))).await?;
    let last = Client::connect(NAME).await?;
    assert_eq!(ask(&last, label::DOUBLE, 4).await, Err(Error::Disconnected));
    others.pop();
    last.reconnect().await?;
    assert_eq!(ask(&last, label::DOUBLE, 4).await?, [8]);
    Ok(())
}

#[rel4::test]
async fn the_server_outlives_a_killed_client() -> Result<()> {
    let (_server, client) = start_in_c().await?;
    // More than it has channels.
    for round in 1..=9 {
        let mut other = peer::start("holds_calls", |peer| peer.uses(NAME).memory(1 << 20)).await?;
        until_report(&client, Report::Held, CAPACITY).await?;
        other.kill().await;
        until_report(&client, Report::Closed, round).await?;
        ask(&client, label::RELEASE, 0).await?;
    }
    assert_eq!(report(&client, Report::Process).await?, 0);
    Ok(())
}

#[rel4::test]
async fn a_killed_server_fails_the_calls_in_flight() -> Result<()> {
    let (mut server, client) = start_in_c().await?;
    let onlooker = Client::connect(NAME).await?;
    let calls = join_all((0..40).map(|word| ask(&client, label::HOLD, word)));
    let kill = async {
        until_report(&onlooker, Report::Held, CAPACITY).await?;
        server.kill().await;
        Ok(())
    };
    let (calls, killed) = join(calls, kill).await;
    assert!(calls.iter().all(|call| *call == Err(Error::Disconnected)));
    killed
}

#[rel4::test]
async fn each_lone_request_wakes_the_server() -> Result<()> {
    let (_server, client) = start_in_c().await?;
    for word in 0..5000 {
        assert_eq!(ask(&client, label::DOUBLE, word).await?, [2 * word]);
        let end = Instant::now() + Duration::from_nanos(word as u64 * 7919 % 10_000);
        while Instant::now() < end {}
    }
    Ok(())
}

#[rel4::test]
async fn c_clients_work_with_the_c_server() -> Result<()> {
    let (_server, _) = start_in_c().await?;
    let core = 2 % Env::get().cores();
    for role in ["calls", "buffers", "lone_calls"] {
        peer::run(role, |peer| peer.uses(NAME).core(core)).await?;
    }
    Ok(())
}

#[rel4::test]
async fn the_server_of_the_manual_doubles() -> Result<()> {
    let _server = peer::start("manual_server", |peer| peer.serves("double")).await?;
    let client = Client::connect("double").await?;
    let answers = try_join_all((0..600).map(|word| ask(&client, label::DOUBLE, word))).await?;
    assert!(answers.concat().into_iter().eq((0..1200).step_by(2)));
    Ok(())
}
