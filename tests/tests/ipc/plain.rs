//! Tasks beside components that use seL4's blocking IPC.

use crate::support::{idle_usage, pause, peer};
use alloc::vec::Vec;
use core::pin::pin;
use futures_util::FutureExt;
use futures_util::future::{join, try_join_all};
use rel4::cap::{Endpoint, Notification, Rights};
use rel4::memory::{self, Slot};
use rel4::sel4::{Message, Server, UNANSWERED};
use rel4::{Env, Error, Result};

#[rel4::test]
async fn an_async_server_answers_blocking_clients_out_of_order(env: Env) -> Result<()> {
    let endpoint = memory::allocate::<Endpoint>().await?;
    let mut server = Server::new(*endpoint).await?;
    let mut waiting = Vec::new();
    for badge in 1..=3 {
        let rights = Rights::WRITE | Rights::GRANT_REPLY;
        let client = peer("plain-call")
            .arg(10 * badge)
            .grant_badged("endpoint", *endpoint, rights, badge);
        let child = client.core(badge % env.cores()).start().await?;
        let mut message = Message::new();
        let request = server.recv(&mut message).await?;
        assert_eq!(
            (request.badge(), message.words()),
            (badge, &[10 * badge; 120][..])
        );
        waiting.push((child, request, message));
    }
    while let Some((mut child, request, mut message)) = waiting.pop() {
        message.label = 7;
        message.words_mut().iter_mut().for_each(|word| *word *= 2);
        request.reply(&message);
        assert!(child.wait().await.success());
        assert!(
            waiting
                .iter_mut()
                .all(|(child, ..)| child.wait().now_or_never().is_none())
        );
    }
    Ok(())
}

#[rel4::test]
async fn more_callers_than_the_backlog_are_all_answered() -> Result<()> {
    let endpoint = memory::allocate::<Endpoint>().await?;
    let mut server = Server::new(*endpoint).await?;
    let calls = try_join_all((0..20).map(async |word| {
        let mut message = Message::from_words(&[word])?;
        endpoint.call(&mut message).await?;
        Ok::<_, Error>(message.words()[0])
    }));
    let serve = async {
        let mut message = Message::new();
        rel4::time::sleep(rel4::time::Duration::from_millis(100)).await;
        for _ in 0..20 {
            let request = server.recv(&mut message).await?;
            message.words_mut()[0] += 100;
            request.reply(&message);
        }
        Ok::<_, Error>(())
    };
    let (answers, served) = join(calls, serve).await;
    assert_eq!(served.and(answers)?, Vec::from_iter(100..120));
    Ok(())
}

#[rel4::test]
async fn a_request_brings_its_capability_and_a_dropped_one_is_answered() -> Result<()> {
    let endpoint = memory::allocate::<Endpoint>().await?;
    let bell = memory::allocate::<Notification>().await?;
    let badged = Slot::mint(*bell, Rights::WRITE, 4).await?;
    let mut server = Server::new(*endpoint).await?;
    for attached in [true, false, true] {
        let mut message = Message::new();
        if attached {
            message.attach_capability(badged.get::<Notification>().expect("it was just minted"));
        }
        let serve =
            async { Ok::<_, Error>(server.recv(&mut Message::new()).await?.take_capability()) };
        let (called, capability) = join(endpoint.call(&mut message), serve).await;
        let capability = called.and(capability)?;
        if let Some(copy) = capability.as_ref().and_then(Slot::get::<Notification>) {
            copy.signal();
        }
        assert_eq!(
            (message.label, bell.poll()),
            (UNANSWERED, if attached { 4 } else { 0 })
        );
    }
    Ok(())
}

#[rel4::test]
async fn a_reply_to_a_dead_caller_or_a_sender_goes_nowhere() -> Result<()> {
    let endpoint = memory::allocate::<Endpoint>().await?;
    let mut server = Server::new(*endpoint).await?;
    let mut message = Message::new();
    let mut child = peer("plain-call")
        .arg(1)
        .grant("endpoint", *endpoint, Rights::all())
        .start()
        .await?;
    let request = server.recv(&mut message).await?;
    child.kill().await;
    request.reply(&message);
    for word in [5, 6] {
        endpoint.send(&Message::from_words(&[word])?).await?;
        server.recv(&mut message).await?.reply(&message);
        assert_eq!(message.words(), [word]);
    }
    Ok(())
}

#[rel4::test]
async fn a_server_that_is_dropped_at_once_leaves_nothing() -> Result<()> {
    idle_usage().await;
    let mut usages = Vec::new();
    for _ in 0..3 {
        let endpoint = memory::allocate::<Endpoint>().await?;
        drop(Server::new(*endpoint).await?);
        drop(endpoint);
        usages.push(memory::usage());
        pause().await;
    }
    assert_eq!(usages[1], usages[2]);
    Ok(())
}

#[rel4::test]
async fn tasks_call_a_blocking_server() -> Result<()> {
    let endpoint = memory::allocate::<Endpoint>().await?;
    let sum = async |words: &[usize]| {
        let mut message = Message::from_words(words)?;
        endpoint.call(&mut message).await?;
        Ok::<_, Error>((message.words()[0], message.words()[1]))
    };
    // With no server yet the call blocks, and this thread does not.
    let mut first = pin!(sum(&[1; 120]));
    assert!(first.as_mut().now_or_never().is_none());
    pause().await;
    let _child = peer("plain-serve")
        .grant("endpoint", *endpoint, Rights::READ)
        .start()
        .await?;
    assert_eq!(first.await?, (120, 120));

    let sums = try_join_all((0..8).map(async |word| sum(&[word, 100]).await)).await?;
    assert!(sums.iter().map(|(sum, _)| *sum).eq(100..108));
    assert_eq!(sum(&[]).await?, (0, 120 + 828));
    assert_eq!(
        sum(&[0; 121]).await,
        Err(Error::TooLarge {
            size: 968,
            limit: 960
        })
    );
    Ok(())
}
