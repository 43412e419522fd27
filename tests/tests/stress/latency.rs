//! Bounds in instructions. Under `icount` the clock advances one nanosecond with each.
#![no_std]
#![no_main]

use rel4_tests::stress::{Trial, long_work};

/// One revoke or retype of the flood takes over a million.
const MOST_INSTRUCTIONS: u128 = 50_000;

#[rel4::test]
async fn long_kernel_work_delays_a_higher_priority_only_briefly() -> rel4::Result<()> {
    let (counts, longest) = long_work::flood(Trial::new(1), 9).await?;
    let instructions = longest.as_nanos();
    rel4::println!("{counts}, at most {instructions} instructions late");
    assert!(instructions < MOST_INSTRUCTIONS);
    Ok(())
}
