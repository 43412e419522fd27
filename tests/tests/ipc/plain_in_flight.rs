//! Plain seL4 IPC that no thread waits for: many calls at once, cancelling, and moves between threads.
#![allow(unsafe_code)]

use crate::support::{idle_usage, pause, peer, settled_usage};
use alloc::boxed::Box;
use alloc::vec::Vec;
use futures_util::FutureExt;
use futures_util::future::{join, join_all, try_join_all};
use rel4::cap::{Endpoint, Notification, Rights};
use rel4::memory::{self, Owned, Slot};
use rel4::sel4::{Message, Request, Server, UNANSWERED};
use rel4::syscall::{Policy, set_policy};
use rel4::thread::Builder;
use rel4::time::{Duration, timeout};
use rel4::{Env, Error, Result};
use rel4_sys::error::KernelError;
use rel4_tests::bare::last_core;
use rel4_tests::require;

const STOCK: &str = "stock seL4 needs a thread for each call";

async fn ask(endpoint: Endpoint, word: usize) -> Result<Vec<usize>> {
    let mut message = Message::from_words(&[word])?;
    endpoint.call(&mut message).await?;
    Ok(message.words().to_vec())
}

/// Receives a request of one word.
async fn next(server: &mut Server) -> Result<(Request, usize)> {
    let mut message = Message::new();
    let request = server.recv(&mut message).await?;
    Ok((request, message.words()[0]))
}

fn double((request, word): (Request, usize)) {
    request.reply(&Message::from_words(&[2 * word]).expect("it fits"));
}

fn other_core() -> Builder {
    Builder::new().core(last_core())
}

async fn endpoint() -> Result<Owned<Endpoint>> {
    memory::allocate().await
}

#[rel4::test]
async fn a_thousand_calls_wait_at_once_and_their_memory_comes_back(env: Env) -> Result<()> {
    const CALLS: usize = 1000;
    require!(env.has_extensions(), STOCK);
    let mut usages = Vec::new();
    for _ in 0..2 {
        let endpoint = endpoint().await?;
        let mut server = Server::new(*endpoint).await?;
        let target = *endpoint;
        let calls = try_join_all((0..CALLS).map(|word| rel4::spawn(ask(target, word))));
        let mut held = Vec::new();
        for word in 0..CALLS {
            held.push(next(&mut server).await?);
            assert_eq!(held[word].1, word);
        }
        held.into_iter().rev().for_each(double);
        for (word, answer) in calls.await?.into_iter().enumerate() {
            assert_eq!(answer?, [2 * word]);
        }
        drop((server, endpoint));
        usages.push(idle_usage().await);
    }
    assert_eq!(usages[0], usages[1]);
    Ok(())
}

#[rel4::test]
async fn a_request_that_is_kept_holds_no_slot_for_a_capability(env: Env) -> Result<()> {
    const REQUESTS: usize = 300;
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let (mut server, mut held) = (Server::new(*endpoint).await?, Vec::new());
    let before = memory::usage().free_slots;
    for word in 0..REQUESTS {
        endpoint.send(&Message::from_words(&[word])?).await?;
        held.push(next(&mut server).await?);
    }
    let taken = before.saturating_sub(memory::usage().free_slots);
    assert!(taken < 3 * REQUESTS / 2, "{taken}");
    Ok(())
}

#[rel4::test]
async fn messages_keep_their_order_however_they_are_answered(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let mut server = Server::new(*endpoint).await?;
    let calls = join_all((0..30).map(async |first| {
        for word in (first..300).step_by(30) {
            assert_eq!(ask(*endpoint, word).await, Ok([2 * word].into()));
        }
    }));
    let serve = async {
        let (mut held, mut words) = (Vec::new(), Vec::new());
        while words.len() < 300 {
            let request = next(&mut server).await?;
            words.push(request.1);
            held.push(request);
            // At once, or with up to four others.
            if words.len() % 5 == 0 || words.len() % 3 == 0 {
                held.drain(..).for_each(double);
            }
        }
        Ok::<_, Error>(words)
    };
    let mut words = join(calls, serve).await.1?;
    assert_eq!(words[..30], Vec::from_iter(0..30));
    words.sort_unstable();
    assert_eq!(words, Vec::from_iter(0..300));
    Ok(())
}

#[rel4::test]
async fn a_dropped_call_or_send_is_withdrawn(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let sent = Message::from_words(&[2])?;
    // Dropped in the ring, and in the endpoint's queue.
    for has_left in [false, true] {
        let (mut call, mut send) = (Box::pin(ask(*endpoint, 1)), Box::pin(endpoint.send(&sent)));
        assert!(call.as_mut().now_or_never().is_none() && send.as_mut().now_or_never().is_none());
        if has_left {
            pause().await;
        }
    }
    let mut server = Server::new(*endpoint).await?;
    let (answer, served) = join(
        ask(*endpoint, 3),
        next(&mut server).map(|it| it.map(double)),
    )
    .await;
    assert_eq!(served.and(answer)?, [6]);
    Ok(())
}

#[rel4::test]
async fn the_reply_to_a_dropped_call_reaches_no_other() -> Result<()> {
    let endpoint = endpoint().await?;
    let mut server = Server::new(*endpoint).await?;
    for word in 0..8 {
        let mut dropped = Box::pin(ask(*endpoint, 100));
        assert!(dropped.as_mut().now_or_never().is_none());
        let late = next(&mut server).await?;
        drop(dropped);
        let serve = async {
            let request = next(&mut server).await?;
            [late, request].into_iter().for_each(double);
            Ok::<_, Error>(())
        };
        let (answer, served) = join(ask(*endpoint, word), serve).await;
        assert_eq!(served.and(answer)?, [2 * word]);
    }
    Ok(())
}

#[rel4::test]
async fn a_call_that_can_never_be_answered_ends(env: Env) -> Result<()> {
    require!(env.has_extensions(), "on stock seL4 it waits for ever");
    let endpoint = endpoint().await?;
    let target = *endpoint;
    let receive = move || target.recv_blocking(&mut Message::new());
    let (answer, server) = join(ask(target, 1), async {
        Ok::<_, Error>(other_core().spawn_blocking(receive).await?.await)
    })
    .await;
    assert_eq!(server.and(answer), Err(Error::Disconnected));

    let _server = Server::new(target).await?;
    let mute = Slot::copy(target, Rights::WRITE).await?;
    let answer = ask(mute.get().expect("it was just copied"), 1).await;
    assert_eq!(answer, Err(Error::Disconnected));
    Ok(())
}

#[rel4::test]
async fn calls_on_a_revoked_endpoint_get_sel4s_error(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let target = *endpoint;
    let calls = try_join_all((0..200).map(async |_| {
        let mut message = Message::new();
        target.call(&mut message).await.map(|()| message.label)
    }));
    let destroy = async {
        pause().await;
        drop(endpoint);
    };
    let (gone, ..) = KernelError::InvalidCapability { capability: 0 }.encode();
    assert_eq!(join(calls, destroy).await.0?, [gone; 200]);
    Ok(())
}

#[rel4::test]
async fn calls_that_end_at_once_still_let_a_timer_run(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let useless = Slot::copy(*endpoint, Rights::READ).await?;
    let target = useless.get::<Endpoint>().expect("it was just copied");
    set_policy(Policy::Trap);
    let calls = async { while target.call(&mut Message::new()).await.is_ok() {} };
    let outcome = timeout(Duration::from_millis(2), calls).await;
    set_policy(Policy::Adaptive);
    assert_eq!(outcome, Err(Error::TimedOut));
    Ok(())
}

#[rel4::test]
async fn a_revoked_server_soon_leaves_the_calls_to_the_next(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let granted = Slot::mint(*endpoint, Rights::all(), 1).await?;
    let mut server = Server::new(granted.get().expect("it was just minted")).await?;
    // SAFETY: the only copy is the server's, which survives this.
    unsafe { granted.path().cnode_revoke_blocking() }?;
    let target = *endpoint;
    let calls = rel4::spawn(async move {
        for word in 0..10 {
            assert_eq!(ask(target, word).await, Ok([2 * word].into()));
        }
    });
    let mut answered = 0;
    while let Ok(request) = next(&mut server).await {
        double(request);
        answered += 1;
    }
    assert!((1..=2).contains(&answered), "{answered}");
    let mut server = Server::new(target).await?;
    for _ in answered..10 {
        double(next(&mut server).await?);
    }
    assert_eq!(calls.await, Ok(()));
    Ok(())
}

#[rel4::test]
async fn a_revoked_server_learns_of_it_with_the_next_message() -> Result<()> {
    // A reply at once starts its receive anew, and a request that is kept is replaced.
    for keeps_request in [false, true] {
        let endpoint = endpoint().await?;
        let granted = Slot::mint(*endpoint, Rights::all(), 1).await?;
        let mut server = Server::new(granted.get().expect("it was just minted")).await?;
        pause().await;
        // On stock seL4 the server's helper thread must be receiving by now.
        rel4::thread::yield_now();
        // SAFETY: the only copy is the server's, which survives this.
        unsafe { granted.path().cnode_revoke_blocking() }?;
        endpoint.send(&Message::from_words(&[1])?).await?;
        let _kept = Some(next(&mut server).await?).filter(|_| keeps_request);
        assert_eq!(next(&mut server).await.err(), Some(Error::Disconnected));
    }
    Ok(())
}

#[rel4::test]
async fn a_server_that_moves_keeps_a_senders_order() -> Result<()> {
    const MOVES: usize = 20;
    const EACH: usize = 7;
    let endpoint = endpoint().await?;
    let (mut server, target) = (Server::new(*endpoint).await?, *endpoint);
    let send = move || {
        for word in 0..2 * MOVES * EACH {
            target.send_blocking(&Message::from_words(&[word]).expect("it fits"));
        }
    };
    let sender = Builder::new().spawn_blocking(send).await?;
    async fn take(mut server: Server, first: usize) -> Result<Server> {
        for word in first..first + EACH {
            assert_eq!(next(&mut server).await?.1, word);
        }
        Ok(server)
    }
    for first in (0..MOVES).map(|round| 2 * round * EACH) {
        let away = other_core().spawn(move || take(server, first)).await?;
        server = take(away.await?, first + EACH).await?;
    }
    sender.await;
    Ok(())
}

#[rel4::test]
async fn a_reply_brings_a_capability() -> Result<()> {
    let (endpoint, bell) = (endpoint().await?, memory::allocate::<Notification>().await?);
    let badged = Slot::mint(*bell, Rights::WRITE, 8).await?;
    let mut server = Server::new(*endpoint).await?;
    let (slot, mut message) = (Slot::new()?, Message::from_words(&[0])?);
    message.receive_capability_in(slot.path());
    let serve = next(&mut server).map(|request| {
        let mut reply = Message::new();
        reply.attach_capability(badged.get::<Notification>().expect("it was just minted"));
        request.map(|(request, _)| request.reply(&reply))
    });
    let (called, served) = join(endpoint.call(&mut message), serve).await;
    called.and(served)?;
    assert!(message.received_capability());
    slot.get::<Notification>().expect("it has come").signal();
    assert_eq!(bell.poll(), 8);
    Ok(())
}

#[rel4::test]
async fn a_reply_leaves_before_its_process_ends() -> Result<()> {
    let endpoint = endpoint().await?;
    for end in ["return", "exit", "panic"] {
        let server = peer("plain-answer-once").arg(end);
        let mut child = (server.grant("endpoint", *endpoint, Rights::all()).start()).await?;
        assert_eq!(ask(*endpoint, 5).await?, [5], "{end}");
        assert_eq!(child.wait().await.success(), end != "panic");
    }
    Ok(())
}

#[rel4::test]
async fn a_dropped_server_answers_what_it_took_in_and_leaves_the_rest(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let first = Server::new(*endpoint).await?;
    let calls = try_join_all((0..25).map(async |word| {
        let mut message = Message::from_words(&[word])?;
        endpoint.call(&mut message).await.map(|()| message.label)
    }));
    let serve = async {
        pause().await;
        drop(first);
        let mut second = Server::new(*endpoint).await?;
        for _ in 17..25 {
            double(next(&mut second).await?);
        }
        Ok::<_, Error>(())
    };
    let (labels, served) = join(calls, serve).await;
    assert_eq!(
        served.and(labels)?,
        [&[UNANSWERED; 17][..], &[0; 8]].concat()
    );
    Ok(())
}

#[rel4::test]
async fn a_call_whose_first_thread_has_ended_is_received_once(env: Env) -> Result<()> {
    require!(env.has_extensions(), STOCK);
    let endpoint = endpoint().await?;
    let target = *endpoint;
    let start_elsewhere = async |word| {
        let start = move || async move {
            let mut call = Box::pin(ask(target, word));
            assert!(call.as_mut().now_or_never().is_none());
            pause().await;
            [call]
        };
        let [call] = other_core().spawn(start).await?.await;
        // Lets the thread's objects be freed.
        settled_usage().await;
        Ok::<_, Error>(call)
    };
    let queued = start_elsewhere(4).await?;
    let mut server = Server::new(target).await?;
    let (answer, served) = join(queued, next(&mut server).map(|it| it.map(double))).await;
    assert_eq!(served.and(answer)?, [8]);

    let received = start_elsewhere(5).await?;
    assert_eq!(received.await, Err(Error::Disconnected));
    assert_eq!(next(&mut server).await?.1, 5);
    pause().await;
    assert!(next(&mut server).now_or_never().is_none());
    Ok(())
}

#[rel4::test]
async fn a_server_and_its_requests_move_between_threads() -> Result<()> {
    const ROUNDS: usize = 12;
    const CALLERS: usize = 6;
    let endpoint = endpoint().await?;
    let mut server = Server::new(*endpoint).await?;
    let calls = join_all((0..CALLERS).map(async |caller| {
        for word in (0..ROUNDS).map(|round| round * CALLERS + caller) {
            assert_eq!(ask(*endpoint, word).await, Ok([2 * word].into()));
        }
    }));
    let serve = async {
        for _ in 0..ROUNDS {
            // One is answered here while the server is away, and one by a thread with no runtime.
            let (plain, stays) = (next(&mut server).await?, next(&mut server).await?);
            let away = other_core().spawn(move || async move {
                for _ in 3..CALLERS {
                    double(next(&mut server).await?);
                }
                Ok::<_, Error>((next(&mut server).await?, server))
            });
            let away = away.await?;
            double(stays);
            other_core().spawn_blocking(|| double(plain)).await?.await;
            let outlives_its_thread;
            (outlives_its_thread, server) = away.await?;
            double(outlives_its_thread);
        }
        Ok(())
    };
    join(calls, serve).await.1
}

#[rel4::test]
async fn an_async_server_takes_two_kernel_entries_for_a_call(env: Env) -> Result<()> {
    const CALLS: u64 = 500;
    require!(
        env.has_extensions() && env.cores() == 1,
        "the count is for one core"
    );
    let endpoint = endpoint().await?;
    let (mut server, target) = (Server::new(*endpoint).await?, *endpoint);
    let call = move || {
        let entries = || rel4::stats().kernel_entries - rel4::stats().timer_entries;
        let (mut message, before) = (Message::new(), entries());
        (0..CALLS).for_each(|_| target.call_blocking(&mut message));
        entries() - before
    };
    let client = Builder::new().spawn_blocking(call).await?;
    let mut message = Message::new();
    for _ in 0..CALLS {
        server.recv(&mut message).await?.reply(&message);
    }
    let entries = client.await;
    assert!(
        (2 * CALLS..2 * CALLS + CALLS / 10).contains(&entries),
        "{entries}"
    );
    Ok(())
}
