//! Mixes the stress scenarios. `./x soak` runs it, with the seconds and the seed as its arguments.
#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use fastrand::Rng;
use futures_util::future::try_join_all;
use rel4::time::{Duration, Instant};
use rel4::{Env, Error, Result, memory, println};
use rel4_sys::label::Abi;
use rel4_tests::rig::mcs;
use rel4_tests::stress::hostile::{self, Misdeed};
use rel4_tests::stress::{
    Counts, Trial, check_kernel, contexts, differential, long_work, nested_kills, operations,
    parallel, restarts, sharing, streams, substitution, wake_ups,
};

/// The heap and the page tables never shrink, so this much may stay in use. A leak of one page in
/// each round or restart passes it within minutes.
const KEPT_BYTES: usize = 4 << 20;
const KEPT_SLOTS: usize = 1024;
const PROGRESS_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Scenario {
    Calls,
    Neighbours,
    Syscalls,
    Wakers,
    Differential,
    Substitution,
    Operations,
    Flood,
    Restarts,
    NestedKills,
    Streams,
    Sharing,
    Mappings,
    PlainCalls,
    Contexts,
    McsDifferential,
    Hostile(Misdeed),
}

impl Scenario {
    fn all(env: Env) -> Vec<Self> {
        let plain = [
            Self::Calls,
            Self::Neighbours,
            Self::Wakers,
            Self::Flood,
            Self::Restarts,
            Self::NestedKills,
            Self::Streams,
            Self::Sharing,
        ];
        let on_ring = [
            Self::Syscalls,
            Self::Differential,
            Self::Substitution,
            Self::Operations,
            Self::Mappings,
            Self::PlainCalls,
        ];
        let on_ring = on_ring.into_iter().filter(|_| env.has_extensions());
        let with_mcs = [Self::Contexts, Self::McsDifferential]
            .into_iter()
            .filter(|_| mcs::is_present());
        let hostile = Misdeed::ALL.map(Self::Hostile);
        plain
            .into_iter()
            .chain(on_ring)
            .chain(with_mcs)
            .chain(hostile)
            .collect()
    }

    async fn run(self, seed: u64) -> Result<Counts> {
        let trial = Trial::with_both_backends(seed);
        match self {
            Self::Calls => wake_ups::calls(trial, 20_000).await,
            Self::Neighbours => wake_ups::neighbours(trial, 1000).await,
            Self::Syscalls => wake_ups::syscalls(trial, 10_000).await,
            Self::Wakers => wake_ups::wakers(trial, 20_000).await,
            Self::Differential => Ok(differential::compare(trial, Abi::Smp, 4).await?.0),
            Self::McsDifferential => Ok(differential::compare(trial, Abi::Mcs, 4).await?.0),
            Self::Contexts => contexts::at_random(trial, 4).await,
            Self::Substitution => substitution::compare(trial, 2).await,
            Self::Operations => operations::races(trial, 10_000).await,
            Self::Flood => Ok(long_work::flood(trial, 3).await?.0),
            Self::Restarts => restarts::under_load(trial, 20).await,
            Self::NestedKills => nested_kills::at_every_level(trial, 6).await,
            Self::Streams => streams::with_kills(trial, 6).await,
            Self::Sharing => sharing::with_kills(trial, 10).await,
            Self::Mappings => parallel::mappings(trial, 40).await,
            Self::PlainCalls => parallel::calls_beside_mappings(trial, 20).await,
            Self::Hostile(misdeed) => hostile::beside_neighbours(trial, misdeed, 5000).await,
        }
    }
}

#[rel4::main]
async fn main(env: Env) -> Result<()> {
    let numbers = env.args().iter().map(|text| text.parse().ok());
    let Some(&[seconds, seed]) = Option::<Vec<u64>>::from_iter(numbers).as_deref() else {
        return Err(Error::InvalidInput("expected the seconds and a seed"));
    };
    let (mut rng, all) = (Rng::with_seed(seed), Scenario::all(env));
    let (start, at_first) = (Instant::now(), memory::usage());
    let (mut counts, mut next_progress) = (Counts::default(), PROGRESS_EVERY);
    let mut turns = Vec::new();
    // However short the run, every scenario has a turn.
    for round in 0.. {
        if round >= all.len() && start.elapsed().as_secs() >= seconds {
            break;
        }
        if turns.is_empty() {
            turns = all.clone();
            rng.shuffle(&mut turns);
        }
        // Alone, a scenario has no traffic to hide a lost wake-up. Together, they compete for cores.
        let mut mix = Vec::from_iter(turns.pop());
        mix.extend((0..rng.usize(..4).saturating_sub(1)).map(|_| all[rng.usize(..all.len())]));
        if mix.iter().any(|one| {
            matches!(
                one,
                Scenario::Differential | Scenario::McsDifferential | Scenario::Substitution
            )
        }) {
            mix.truncate(1);
        }
        rel4::testing::start(&alloc::format!("round {round}, {mix:?}"));
        for more in try_join_all(mix.iter().map(|one| one.run(rng.u64(..)))).await? {
            counts.merge(more);
        }
        counts.merge(check_kernel());
        counts.add("rounds", 1);
        let now = memory::usage();
        assert!(
            now.free_memory + KEPT_BYTES >= at_first.free_memory
                && now.free_slots + KEPT_SLOTS >= at_first.free_slots,
            "a leak: {at_first:?} has become {now:?}"
        );
        if start.elapsed() >= next_progress {
            println!("soak: {} s, {} rounds", next_progress.as_secs(), round + 1);
            next_progress += PROGRESS_EVERY;
        }
    }
    let seconds = start.elapsed().as_secs();
    println!("soak passed: seed {seed}, {seconds} s, {counts}");
    Ok(())
}
