//! What these tests share.

use core::future::poll_fn;
use core::pin::Pin;
use core::task::Poll;
use rel4::cap::{Notification, Rights};
use rel4::memory::{self, Owned, Slot, Usage};
use rel4::process::{Builder, ExitStatus};
use rel4::syscall::{Policy, set_policy};
use rel4::{Env, KernelError, Result, thread};
pub use rel4_tests::pause;

/// The label of a plain message that went to no capability.
pub const INVALID_CAPABILITY: usize = KernelError::InvalidCapability { capability: 0 }.encode().0;

/// Another core than the tests' own, if there is one.
pub fn other_core() -> usize {
    1 % Env::get().cores()
}

/// A thread of the tests' core that runs, until it blocks, before a test goes on.
pub fn above() -> thread::Builder {
    thread::Builder::new().priority(200)
}

/// The peer in this role.
pub fn peer(role: &str) -> Builder {
    Builder::new("robustness-peer").arg(role).core(other_core())
}

pub async fn succeeds(peer: Builder) -> Result<()> {
    assert_eq!(peer.start().await?.wait().await, ExitStatus::Exited(0));
    Ok(())
}

/// Waits until `condition` holds. If it never does, the test runs out of time.
pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        pause().await;
    }
}

pub async fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Poll<F::Output> {
    poll_fn(|task| Poll::Ready(future.as_mut().poll(task))).await
}

/// Runs `scenario` with plain traps, and under each policy. The default is the last.
pub async fn in_every_way(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    rel4::blocking(scenario())?;
    for policy in [
        Policy::Trap,
        Policy::OwnCore,
        Policy::IdleCore,
        Policy::Adaptive,
    ] {
        set_policy(policy);
        scenario().await?;
    }
    Ok(())
}

/// What is free once the broker has had time for what this thread has closed.
async fn settled_usage() -> Usage {
    for _ in 0..4 {
        pause().await;
    }
    memory::usage()
}

/// Checks that `scenario` gives back all that it takes. The heap and the page tables may grow in the
/// first runs, but a leak shows in every run.
pub async fn leaks_nothing(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    let mut before = settled_usage().await;
    for _ in 0..6 {
        scenario().await?;
        let after = settled_usage().await;
        if after == before {
            return Ok(());
        }
        rel4::println!("from {before:?} to {after:?}");
        before = after;
    }
    panic!("no run gave back what it took");
}

/// A notification, and a badged copy whose signals a poll can tell from none.
pub struct Flag {
    pub badged: Notification,
    _slot: Slot,
    object: Owned<Notification>,
}

impl Flag {
    pub async fn new() -> Result<Self> {
        let object = memory::allocate::<Notification>().await?;
        let slot = Slot::mint(*object, Rights::all(), 1).await?;
        let badged = slot.get().expect("it was minted");
        Ok(Self {
            badged,
            _slot: slot,
            object,
        })
    }

    /// Whether it has been signalled since the last look.
    pub fn take(&self) -> bool {
        self.object.poll() != 0
    }
}

pub(crate) use rel4_tests::require;
