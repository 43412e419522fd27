//! What these tests share.

use rel4::memory;
use rel4::syscall::{Policy, set_policy};
use rel4::{Error, KernelError, Result};

/// Addresses that are the program's, and that no test leaves mapped.
pub const SCRATCH: usize = 0x4000_0000;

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

/// The kernel's error in `result`.
#[track_caller]
pub fn refusal<T>(result: Result<T>) -> KernelError {
    match result {
        Err(Error::Kernel(error)) => error,
        Err(error) => panic!("the SDK refused, and not the kernel: {error}"),
        Ok(_) => panic!("the call succeeded"),
    }
}

/// Ends the test as skipped unless `$condition` holds.
macro_rules! require {
    ($condition:expr, $reason:literal) => {
        if !$condition {
            rel4::testing::skip($reason);
            return Ok(());
        }
    };
}
pub(crate) use require;
