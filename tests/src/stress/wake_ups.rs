//! One request at a time between two cores, with pauses that send the other side to sleep. Nothing
//! here sets a timer, so a lost wake-up stalls the scenario for good.

use super::{Counts, Trial, echo, spin_for};
use alloc::sync::Arc;
use core::future::poll_fn;
use core::sync::atomic::{AtomicUsize, Ordering};
use core::task::Poll;
use fastrand::Rng;
use futures_util::future::try_join;
use futures_util::task::AtomicWaker;
use rel4::cap::Frame;
use rel4::ipc::Client;
use rel4::syscall::{self, Policy};
use rel4::{Result, memory};

/// Microseconds to pause. Most are none; bursts of long ones shorten the other side's polling, and
/// then end at about the moment when it goes to sleep.
struct Pauses {
    rng: Rng,
    left_in_burst: u32,
}

impl Pauses {
    fn new(trial: &mut Trial) -> Self {
        Self {
            rng: trial.rng.fork(),
            left_in_burst: 0,
        }
    }

    fn next(&mut self) -> usize {
        if self.left_in_burst == 0 && self.rng.u32(..1024) == 0 {
            self.left_in_burst = 32;
        }
        let Some(left) = self.left_in_burst.checked_sub(1) else {
            return 0;
        };
        self.left_in_burst = left;
        let longest = [1200, 1200, 500, 150, 20][self.rng.usize(..5)];
        self.rng.usize(..longest)
    }
}

/// Calls a server in another process.
pub async fn calls(mut trial: Trial, calls: u64) -> Result<Counts> {
    let ([here, there], name) = (trial.two_places(), echo::new_name());
    let mut server = echo::server(there, &name).start().await?;
    let (mut own, mut servers) = (Pauses::new(&mut trial), Pauses::new(&mut trial));
    let client = async move || {
        let client = Client::connect(&name).await?;
        let before = rel4::stats();
        for value in 0..calls as usize {
            spin_for(own.next());
            echo::call(&client, value, servers.next()).await?;
        }
        let after = rel4::stats();
        Ok(Counts::from([
            ("calls", calls),
            ("doorbells", after.doorbells - before.doorbells),
            ("sleeps", after.sleeps - before.sleeps),
        ]))
    };
    let counts = here.run("caller", client).await;
    server.kill().await;
    counts
}

/// Rings two sleeping servers of one core, the second at about the moment when the first wakes.
pub async fn neighbours(mut trial: Trial, rounds: u64) -> Result<Counts> {
    /// Too long for the servers to poll through.
    const GAP_MICROS: usize = 600;
    /// Enough polls to end a turn, and so to publish the first call.
    const POLLS: usize = 12;
    // On core 0 the watchdog's timer would rescue a server.
    let mut places = trial.two_places();
    places.sort_by_key(|place| place.core);
    let [here, there] = places;
    let names = [echo::new_name(), echo::new_name()];
    let mut servers = [
        echo::server(there, &names[0]).start().await?,
        echo::server(there, &names[1]).start().await?,
    ];
    let mut rng = trial.rng;
    let client = async move || {
        let first = Client::connect(&names[0]).await?;
        let second = Client::connect(&names[1]).await?;
        let before = rel4::stats().doorbells;
        for value in 0..rounds as usize {
            spin_for(GAP_MICROS);
            let late = async {
                for _ in 0..POLLS {
                    rel4::task::yield_now().await;
                }
                spin_for(rng.usize(..60));
                echo::call(&second, value, 0).await
            };
            try_join(echo::call(&first, value, 0), late).await?;
        }
        let doorbells = rel4::stats().doorbells - before;
        Ok([("calls", 2 * rounds), ("doorbells", doorbells)].into())
    };
    let counts = here.run("caller", client).await;
    for server in &mut servers {
        server.kill().await;
    }
    counts
}

/// Has the kernel's worker on an idle core answer syscalls.
///
/// On a fast host the worker answers while its owner still polls, so the owner would seldom sleep.
/// A new thread sleeps until it has learnt how long to poll, so many threads take turns as the owner.
pub async fn syscalls(mut trial: Trial, syscalls: u64) -> Result<Counts> {
    const PER_THREAD: u64 = 100;
    let mut counts = Counts::default();
    for done in (0..syscalls).step_by(PER_THREAD as usize) {
        let share = PER_THREAD.min(syscalls - done);
        counts.merge(syscalls_of_one_thread(&mut trial, share).await?);
    }
    Ok(counts)
}

async fn syscalls_of_one_thread(trial: &mut Trial, syscalls: u64) -> Result<Counts> {
    let mut pauses = Pauses::new(trial);
    let owner = async move || {
        let frame = memory::allocate::<Frame>().await?;
        let address = frame.page_get_address_blocking()?;
        syscall::set_policy(Policy::IdleCore);
        let before = rel4::stats();
        for _ in 0..syscalls {
            match pauses.next() {
                // The worker cannot be told to pause, but it can be given memory to zero.
                1100.. => drop(memory::allocate_large_frame().await?),
                pause => spin_for(pause / 4),
            }
            assert_eq!(frame.page_get_address().await?, address);
        }
        let after = rel4::stats();
        let offloaded = after.offloaded_requests - before.offloaded_requests;
        Ok(Counts::from([
            ("syscalls", syscalls),
            ("offloaded", offloaded),
            ("sleeps", after.sleeps - before.sleeps),
        ]))
    };
    trial.place().run("owner", owner).await
}

/// The number of the turn that two threads take in alternation.
#[derive(Default)]
struct Baton {
    turn: AtomicUsize,
    wakers: [AtomicWaker; 2],
}

impl Baton {
    async fn take_turns(&self, side: usize, turns: usize, mut pauses: Pauses) -> Result<Counts> {
        for turn in (side..turns).step_by(2) {
            poll_fn(|task| {
                self.wakers[side].register(task.waker());
                match self.turn.load(Ordering::Acquire) {
                    now if now == turn => Poll::Ready(()),
                    _ => Poll::Pending,
                }
            })
            .await;
            spin_for(pauses.next());
            assert_eq!(self.turn.fetch_add(1, Ordering::Release), turn);
            self.wakers[1 - side].wake();
        }
        Ok([("sleeps", rel4::stats().sleeps)].into())
    }
}

/// Has two threads wake each other's task.
pub async fn wakers(mut trial: Trial, wakes: u64) -> Result<Counts> {
    let (baton, places) = (Arc::new(Baton::default()), trial.two_places());
    let [first, second] = [0, 1].map(|side| {
        let (baton, pauses) = (baton.clone(), Pauses::new(&mut trial));
        let runner = async move || baton.take_turns(side, wakes as usize, pauses).await;
        places[side].run("runner", runner)
    });
    let (mut counts, more) = try_join(first, second).await?;
    counts.merge(more);
    counts.add("wakes", baton.turn.load(Ordering::Relaxed) as u64);
    Ok(counts)
}
