//! What budgets do on any kernel and on several cores. `shares.rs` measures them.

use alloc::string::ToString;
use rel4::time::Duration;
use rel4::{Env, Error, Result, stats, thread};
use rel4_tests::require;
use rel4_tests::rig::mcs;
use rel4_tests::trees::budgets::{PERIOD, load, ms, start};
use rel4_tests::trees::peer;

#[rel4::test]
async fn without_mcs_a_budget_is_an_error_that_names_the_setting() -> Result<()> {
    require!(!mcs::is_present(), "the kernel has MCS");
    let child = peer("idle").budget(ms(2), PERIOD).start().await;
    let thread = thread::Builder::new().budget(ms(2), PERIOD);
    for error in [child.err(), thread.spawn_blocking(|| ()).await.err()] {
        assert!(matches!(error, Some(Error::InvalidInput(_))));
        assert!(error.is_some_and(|error| error.to_string().contains("abi = \"mcs\"")));
    }
    Ok(())
}

#[rel4::test]
async fn a_worker_on_an_idle_core_uses_the_budget_of_a_child_that_sleeps(env: Env) -> Result<()> {
    require!(
        mcs::is_present() && env.cores() > 1,
        "it needs MCS and an idle core"
    );
    let before = stats().offloaded_requests;
    let flooder = load("asleep", 0).budget(Duration::from_micros(500), ms(2));
    let (child, _) = start(flooder).await?;
    // The child's threads can have caused the first few. If the worker is free, the test runs out of time.
    for _ in 0..4 {
        child.overrun().await?;
    }
    while stats().offloaded_requests == before {
        rel4_tests::pause().await;
    }
    Ok(())
}
