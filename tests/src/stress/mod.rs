//! Seeded scenarios of load and misbehaviour. The `stress` tests run each once, and `soak` mixes them.
//!
//! A scenario panics on a fault, and otherwise returns what it has counted. The seed fixes its
//! input and where its threads run, but not how the cores interleave.

mod actor;
pub mod contexts;
pub mod differential;
pub mod echo;
mod ends;
pub mod feed;
pub mod hostile;
mod invocations;
pub mod long_work;
pub mod nested_kills;
pub mod operations;
pub mod parallel;
pub mod restarts;
mod sandbox;
pub mod sharing;
pub mod streams;
pub mod substitution;
mod tally;
pub mod wake_ups;

use alloc::collections::BTreeMap;
use core::fmt;
use fastrand::Rng;
use rel4::thread::{self, Backend};
use rel4::time::{Duration, Instant};
use rel4::{Env, Result, process};

/// The program that the scenarios start as children.
const PEER: &str = "stress-peer";

/// The source of a scenario's choices.
pub struct Trial {
    rng: Rng,
    /// `None` gives each thread either backend.
    backend: Option<Backend>,
}

impl Trial {
    /// With the calling thread's backend for every thread.
    pub fn new(seed: u64) -> Self {
        Self {
            backend: Some(thread::backend()),
            ..Self::with_both_backends(seed)
        }
    }

    /// With a backend chosen for each thread.
    pub fn with_both_backends(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            backend: None,
        }
    }

    fn place(&mut self) -> Place {
        let either = [crate::hardware_backend(), Backend::Notify][self.rng.usize(..2)];
        Place {
            core: any_core(&mut self.rng),
            backend: self.backend.unwrap_or(either),
        }
    }

    /// Two places on different cores, if the machine has two.
    fn two_places(&mut self) -> [Place; 2] {
        let (first, cores) = (self.place(), Env::get().cores());
        let core = (first.core + self.rng.usize(1..cores.max(2))) % cores;
        [
            first,
            Place {
                core,
                ..self.place()
            },
        ]
    }
}

/// Where a thread runs, and how it is woken.
#[derive(Clone, Copy)]
struct Place {
    core: usize,
    backend: Backend,
}

impl Place {
    fn thread(self, name: &str) -> thread::Builder {
        let builder = thread::Builder::new().name(name);
        builder.core(self.core).backend(self.backend)
    }

    /// Runs `main` on a thread of its own, to its end.
    async fn run<T: Send + 'static, F: Future<Output = Result<T>> + 'static>(
        self,
        name: &str,
        main: impl FnOnce() -> F + Send + 'static,
    ) -> Result<T> {
        self.thread(name).spawn(main).await?.await
    }

    fn peer(self, role: &str) -> process::Builder {
        let builder = process::Builder::new(PEER).arg(role);
        builder.core(self.core).backend(self.backend)
    }
}

/// How often each thing has happened.
#[derive(Debug, Default)]
pub struct Counts(BTreeMap<&'static str, u64>);

impl Counts {
    /// Adds to one count.
    pub fn add(&mut self, name: &'static str, count: u64) {
        *self.0.entry(name).or_default() += count;
    }

    /// Adds to all of them.
    pub fn merge(&mut self, other: Self) {
        for (name, count) in other.0 {
            self.add(name, count);
        }
    }

    /// One count.
    ///
    /// # Panics
    /// If the scenario has none of this name.
    pub fn of(&self, name: &str) -> u64 {
        self.0[name]
    }
}

impl<const N: usize> From<[(&'static str, u64); N]> for Counts {
    fn from(counts: [(&'static str, u64); N]) -> Self {
        Self(counts.into())
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (name, count)) in self.0.iter().enumerate() {
            let separator = if position == 0 { "" } else { ", " };
            write!(f, "{separator}{count} {name}")?;
        }
        Ok(())
    }
}

/// Has the kernel check its invariants, which it does only with its extensions and `--check`.
#[allow(unsafe_code)]
pub fn check_kernel() -> Counts {
    use rel4_sys::{syscall::Syscall, trap};
    let offered = Env::get().has_extensions();
    if offered {
        // SAFETY: the call writes only `a0`.
        unsafe { trap::syscall(Syscall::CheckInvariants, trap::Registers::default()) };
    }
    [("kernel checks", offered.into())].into()
}

fn any_core(rng: &mut Rng) -> usize {
    rng.usize(..Env::get().cores())
}

/// Waits without a timer, which could rescue a lost wake-up.
fn spin_for(micros: usize) {
    if micros != 0 {
        let end = Instant::now() + Duration::from_micros(micros as u64);
        while Instant::now() < end {}
    }
}

/// A word of the kinds that find mistakes: small, a boundary, or anything.
fn awkward_word(rng: &mut Rng) -> usize {
    match rng.u8(..6) {
        0 => rng.usize(..4),
        1 => rng.usize(..300),
        2 => 1 << rng.u32(..64),
        3 => (1 << rng.u32(..64)) - 1,
        4 => usize::MAX - rng.usize(..3),
        _ => rng.usize(..),
    }
}
