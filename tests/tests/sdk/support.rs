//! What these tests share.

use rel4::memory;
use rel4::process::{Access, Builder, ExitStatus, Fault};
use rel4::syscall::{Policy, set_policy};
use rel4::{Error, KernelError, Result};

pub use rel4_tests::sdk::SCRATCH;

pub const POLICIES: [Policy; 4] = [
    Policy::Trap,
    Policy::OwnCore,
    Policy::IdleCore,
    Policy::Adaptive,
];

/// Runs `scenario` under each policy, of which the default is the last.
pub async fn under_each_policy(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    for policy in POLICIES {
        rel4::println!("under {policy:?}");
        set_policy(policy);
        scenario().await?;
    }
    Ok(())
}

/// Runs `scenario` with a plain trap for each syscall, and then under each policy.
pub async fn in_every_way(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    rel4::blocking(scenario())?;
    under_each_policy(scenario).await
}

/// Checks that `scenario` gives back all that it takes. A first run may grow the heap and make page
/// tables, which stay.
pub async fn leaks_nothing(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    scenario().await?;
    let before = memory::usage();
    scenario().await?;
    assert_eq!(memory::usage(), before);
    Ok(())
}

/// Kernel entries so far, less those that come with the passing of time.
pub fn entries() -> u64 {
    let stats = rel4::stats();
    stats.kernel_entries - stats.timer_entries
}

/// The kernel's error in `result`.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> KernelError {
    match result {
        Err(Error::Kernel(error)) => error,
        Err(error) => panic!("the SDK refused, and not the kernel: {error}"),
        Ok(_) => panic!("the call succeeded"),
    }
}

/// Settings for the peer in this role.
pub fn peer(role: &str) -> Builder {
    Builder::new("sdk-peer").arg(role).memory(2 << 20)
}

pub async fn outcome(peer: Builder) -> Result<ExitStatus> {
    Ok(peer.start().await?.wait().await)
}

pub async fn succeeds(peer: Builder) -> Result<()> {
    assert_eq!(outcome(peer).await?, ExitStatus::Exited(0));
    Ok(())
}

/// The page fault that ends the peer.
pub async fn page_fault(peer: Builder) -> Result<(Access, usize)> {
    match outcome(peer).await? {
        ExitStatus::Faulted(Fault::Memory {
            access, address, ..
        }) => Ok((access, address)),
        status => panic!("no page fault, but {status}"),
    }
}

pub(crate) use rel4_tests::require;
