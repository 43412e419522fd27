//! Calls and one-way messages.

use crate::support::{ask, echo, message, pair, pause, peer};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use futures_util::future::{join, join_all, try_join_all};
use rel4::ipc::{Client, Message, Options, Server};
use rel4::thread::{self, Backend};
use rel4::{Env, Error, Result};
use rel4_tests::ipc::{ECHO, op};

async fn double_many(client: &Client, calls: usize) -> Result<()> {
    let doubled = try_join_all((0..calls).map(async |word| ask(client, op::DOUBLE, &[word]).await));
    assert!(
        doubled
            .await?
            .concat()
            .into_iter()
            .eq((0..calls).map(|word| 2 * word))
    );
    Ok(())
}

#[rel4::test]
async fn every_length_arrives_whole_and_a_longer_one_is_refused() -> Result<()> {
    let (server, client) = pair(Options::new()).await?;
    let bytes = Vec::from_iter(1..=Message::MAX_BYTES as u8 + 1);
    let mut received = Message::new();
    for length in (0..=Message::MAX_BYTES).rev() {
        let mut sent = Message::from_bytes(&bytes[..length])?;
        sent.label = u32::MAX - length as u32;
        client.send(&mut sent).await?;
        assert!(!server.recv(&mut received).await.expects_reply());
        assert_eq!(
            (received.label, received.bytes()),
            (sent.label, &bytes[..length])
        );
    }
    assert_eq!(
        received.set_bytes(&bytes),
        Err(Error::TooLarge {
            size: 105,
            limit: 104
        })
    );
    assert_eq!(
        received.set_words(&[0; 14]),
        Err(Error::TooLarge {
            size: 112,
            limit: 104
        })
    );
    assert_eq!(received.bytes(), []);
    Ok(())
}

#[rel4::test]
async fn replies_come_in_any_order() -> Result<()> {
    let (_child, client) = echo(256).await?;
    let order = RefCell::new(Vec::new());
    let held = (0..20).map(async |word| {
        assert_eq!(ask(&client, op::HOLD, &[word]).await, Ok([2 * word].into()));
        order.borrow_mut().push(word);
    });
    // Unordered, so that each is polled when its reply has woken it.
    let held = futures_util::stream::FuturesUnordered::from_iter(held);
    let release = async {
        crate::support::until(async || ask(&client, op::COUNT, &[]).await == Ok([20].into())).await;
        ask(&client, op::RELEASE, &[]).await
    };
    join(futures_util::StreamExt::count(held), release)
        .await
        .1?;
    assert!(order.take().into_iter().eq((0..20).rev()));
    Ok(())
}

#[rel4::test]
async fn a_dropped_request_fails_only_its_call() -> Result<()> {
    let (_child, client) = echo(2).await?;
    for _ in 0..5 {
        assert_eq!(ask(&client, op::DROP, &[]).await, Err(Error::Unanswered));
    }
    double_many(&client, 5).await
}

#[rel4::test]
async fn ten_times_the_capacity_completes_once_each_and_in_order() -> Result<()> {
    const CAPACITY: usize = 16;
    let (server, client) = pair(Options::new().capacity(CAPACITY)).await?;
    let (client, completed) = (alloc::rc::Rc::new(client), alloc::rc::Rc::new(Cell::new(0)));
    let calls = Vec::from_iter((0..10 * CAPACITY).map(|number| {
        let (client, completed) = (client.clone(), completed.clone());
        rel4::spawn(async move {
            assert_eq!(ask(&client, 0, &[number]).await, Ok([number].into()));
            assert_eq!(completed.replace(number + 1), number);
        })
    }));
    let mut message = Message::new();
    for round in 0..10 {
        let mut requests = Vec::new();
        for number in (round * CAPACITY..).take(CAPACITY) {
            requests.push((server.recv(&mut message).await, number));
            assert_eq!(message.words(), [number]);
        }
        pause().await;
        assert!(
            server.try_recv(&mut message).is_none(),
            "the rest wait for room"
        );
        for (request, number) in requests {
            request.reply(&mut Message::from_words(&[number])?)?;
        }
    }
    try_join_all(calls).await?;
    assert_eq!(completed.get(), 10 * CAPACITY);
    Ok(())
}

#[rel4::test]
async fn ten_times_the_capacity_gets_through_to_another_process() -> Result<()> {
    let (_child, client) = echo(64).await?;
    double_many(&client, 640).await
}

#[rel4::test]
async fn a_sender_waits_while_the_server_keeps_its_messages() -> Result<()> {
    let (server, client) = pair(Options::new().capacity(4)).await?;
    let sent = Cell::new(0);
    let send = async {
        for _ in 0..6 {
            client.send(&mut message(0, &[])).await?;
            sent.update(|sent| sent + 1);
        }
        Ok(())
    };
    let keep = async {
        let kept = join_all((0..4).map(async |_| server.recv(&mut Message::new()).await)).await;
        pause().await;
        assert_eq!(sent.get(), 4);
        drop(kept);
    };
    join(send, keep).await.0
}

#[rel4::test]
async fn messages_outlive_their_sender() -> Result<()> {
    let server = Server::listen_with("sink", Options::new().capacity(32))?;
    let mut child = peer("send")
        .arg("sink")
        .arg(100)
        .uses("sink")
        .start()
        .await?;
    let mut message = Message::new();
    for number in 0..100 {
        if number == 80 {
            assert!(child.wait().await.success());
        }
        server.recv(&mut message).await;
        assert_eq!(message.words(), [number]);
    }
    Ok(())
}

#[rel4::test]
async fn the_two_ends_may_have_different_backends() -> Result<()> {
    let other = match thread::backend() {
        Backend::Notify => rel4_tests::hardware_backend(),
        _ => Backend::Notify,
    };
    let _child = peer("echo")
        .arg(8)
        .backend(other)
        .serves(ECHO)
        .start()
        .await?;
    let client = Client::connect(ECHO).await?;
    for _ in 0..10 {
        // Long enough for both to sleep.
        pause().await;
        double_many(&client, 3).await?;
    }
    Ok(())
}

#[rel4::test]
async fn calls_allocate_nothing_once_warm() -> Result<()> {
    let (_child, client) = echo(8).await?;
    let mut message = message(op::DOUBLE, &[0]);
    client.call(&mut message).await?;
    let before = rel4::stats().allocations;
    for _ in 0..50 {
        client.call(&mut message).await?;
    }
    assert_eq!(rel4::stats().allocations, before);
    Ok(())
}

/// The kernel entries during `work`, other than ticks and the reading itself.
async fn kernel_entries(work: impl Future<Output = Result<()>>) -> Result<u64> {
    let count = || {
        let stats = rel4::stats();
        stats.kernel_entries - stats.timer_entries
    };
    let before = count();
    work.await?;
    Ok((count() - before).saturating_sub(1))
}

/// The load is a task at each end that is always ready. Calls alone would be enough on real cores,
/// but a host that stops one core would leave the other with nothing to do.
#[rel4::test]
async fn two_loaded_cores_never_enter_the_kernel(env: Env) -> Result<()> {
    if env.cores() == 1 {
        rel4::testing::skip("it takes two cores");
        return Ok(());
    }
    let (_child, client) = echo(256).await?;
    ask(&client, op::STAY_BUSY, &[]).await?;
    let load = rel4::spawn(async {
        loop {
            rel4::task::yield_now().await;
        }
    });
    let wake_ups = async || {
        let (own, servers) = (rel4::stats(), ask(&client, op::WAKE_UPS, &[]).await?);
        Ok::<_, Error>((own.sleeps, own.doorbells, servers))
    };
    // The heaps grow, and both ends catch up with the broker.
    double_many(&client, 2048).await?;
    let before = wake_ups().await?;
    let entries = kernel_entries(double_many(&client, 2048)).await?;
    let after = wake_ups().await?;
    load.abort();
    assert_eq!((entries, after), (0, before));
    Ok(())
}

#[rel4::test]
async fn with_aia_even_sleeping_cores_never_enter_the_kernel(env: Env) -> Result<()> {
    if env.cores() == 1 || thread::backend() != Backend::Aia {
        rel4::testing::skip("it takes two cores and `aia`");
        return Ok(());
    }
    let (_child, client) = echo(8).await?;
    let slow_calls = async || {
        for _ in 0..20 {
            pause().await;
            double_many(&client, 1).await?;
        }
        Ok(())
    };
    slow_calls().await?;
    let before = rel4::stats();
    assert_eq!(kernel_entries(slow_calls()).await?, 0);
    assert!(rel4::stats().sleeps > before.sleeps && rel4::stats().doorbells > before.doorbells);
    Ok(())
}
