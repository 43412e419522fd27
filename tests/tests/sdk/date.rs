//! `SystemTime`.

use crate::support::{entries, peer, require, succeeds};
use rel4::device::{self, Mmio};
use rel4::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use rel4::{Env, Result};
use rel4_sys::hardware::rtc;

fn since_epoch() -> Duration {
    UNIX_EPOCH.elapsed().expect("it is after 1970")
}

#[rel4::test]
async fn the_date_is_that_of_the_real_time_clock() -> Result<()> {
    let Some(clock) = device::find(rtc::COMPATIBLE)?.pop() else {
        assert!(since_epoch() <= Instant::now().since_boot());
        return Ok(());
    };
    let registers = Mmio::map(device::frame(clock.address)?).await?;
    registers.read(rtc::TIME_LOW);
    // The upper half counts steps of 4.3 seconds.
    let upper = u128::from(registers.read(rtc::TIME_HIGH));
    assert!(upper.abs_diff(since_epoch().as_nanos() >> 32) < 16);
    Ok(())
}

#[rel4::test]
async fn a_child_has_the_date_of_its_parent() -> Result<()> {
    let boot = since_epoch().saturating_sub(Instant::now().since_boot());
    succeeds(peer("date-follows").arg(boot.as_nanos())).await
}

#[rel4::test]
async fn reading_the_date_takes_no_kernel_entry(env: Env) -> Result<()> {
    require!(env.has_extensions(), "only our kernel counts its entries");
    let before = entries();
    assert!((0..1000).map(|_| SystemTime::now()).is_sorted());
    assert!(entries() - before < 100);
    Ok(())
}
