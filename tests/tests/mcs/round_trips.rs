//! A client that calls a passive server without pause.

use crate::support::{Client, Server};
use crate::timeline::{Clock, Subject, Timeline};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::Result;
use rel4::cap::Capability;
use rel4_sys::extension::Counter;
use rel4_sys::mcs::McsSyscall;
use rel4_sys::trap::{self, Registers};
use rel4_tests::bare::{self, Bare, HIGH, LOW};
use rel4_tests::rig::mcs::Budget;
use rel4_tests::rig::{Message, Rig};

pub const ROUNDS: usize = 1000;

/// Has a server answer every call and a client make a number of them. The messages are empty.
async fn start(budget: Budget, rounds: usize) -> Result<(Client, Server)> {
    let rig = Rig::new();
    let (server, client) = (
        Server::passive(&rig).await?,
        Client::new(&rig, budget).await?,
    );
    let (first, reply) = (server.endpoint.cptr(), server.reply.cptr());
    let empty = Registers {
        first,
        ..Registers::default()
    };
    server.take_call(&client, &Message::default());
    server.begin(Arc::new(move || {
        loop {
            // SAFETY: empty messages on an endpoint touch only registers.
            unsafe { bare::trap_with(McsSyscall::ReplyRecv as isize, empty, [reply, 0]) };
        }
    }));
    rig.settle();
    assert!(client.result().is_some());
    client.begin(Arc::new(move || {
        let start = trap::ticks();
        // SAFETY: as above.
        (0..rounds).for_each(|_| _ = unsafe { trap::raw(McsSyscall::Call as isize, empty) });
        Registers {
            first: (trap::ticks() - start) as usize,
            ..empty
        }
    }));
    Ok((client, server))
}

/// The runs of the scheduler that [`ROUNDS`] take. It prints the instructions of one.
pub async fn schedules() -> Result<usize> {
    const INSTRUCTIONS_PER_TICK: usize = 100;
    let count = AtomicUsize::new(0);
    let reader = async || {
        let read = |own: &bare::Own| count.store(own.counter(Counter::Schedules), Relaxed);
        Bare::start(0, HIGH - 1, read).await?.join();
        Result::<usize>::Ok(count.load(Relaxed))
    };
    let before = reader().await?;
    let (client, _server) = start(Budget::FULL, ROUNDS).await?;
    client.rig.settle();
    let ticks = client.result().expect("the calls have ended").first;
    rel4::println!(
        "{} instructions in a round trip",
        ticks * INSTRUCTIONS_PER_TICK / ROUNDS
    );
    Ok(reader().await? - before)
}

#[rel4::test]
async fn calls_without_pause_keep_to_the_clients_budget() -> Result<()> {
    let neighbour = Subject::new(LOW - 1, Timeline::spin).await?;
    let _pair = start(Budget::new(500, 2000), usize::MAX).await?;
    Clock::start(&[&neighbour]).await?.until(6000).await;
    let left = neighbour.timeline.total(2000, 6000);
    assert!((2950..=3050).contains(&left), "{left}");
    Ok(())
}
