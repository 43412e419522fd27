//! The timer interrupts only when something is due.

use crate::timeline::{Clock, Subject, Timeline};
use rel4::Result;
use rel4::time::{self, Duration};
use rel4_sys::extension::Counter;
use rel4_tests::bare::{HIGH, LOW, counter};
use rel4_tests::rig::mcs::Budget;

/// The timer's entries while the test waits, less the one that ends its wait.
async fn entries_during(wait: impl Future<Output = ()>) -> usize {
    let before = counter(0, Counter::Timer);
    wait.await;
    (counter(0, Counter::Timer) - before).saturating_sub(1)
}

#[rel4::test]
async fn an_idle_core_gets_no_interrupt_for_refills_that_nobody_waits_for() -> Result<()> {
    let (subject, _context) =
        Subject::bound(HIGH, Budget::new(500, 4000), |own| own.work(300)).await?;
    Clock::start(&[&subject]).await?.until(400).await;
    assert_eq!(
        entries_during(time::sleep(Duration::from_millis(30))).await,
        0
    );
    Ok(())
}

#[rel4::test]
async fn a_lone_thread_that_shares_the_roots_time_gets_none() -> Result<()> {
    let (high, low) = (
        Subject::new(HIGH, Timeline::spin).await?,
        Subject::new(LOW, Timeline::spin).await?,
    );
    let clock = Clock::start(&[&high, &low]).await?;
    assert_eq!(entries_during(clock.until(12_000)).await, 0);
    high.timeline.assert(&[[0, 12_000]]);
    Ok(())
}

#[rel4::test]
async fn a_spinner_with_a_budget_gets_two_in_a_period() -> Result<()> {
    let (subject, _context) = Subject::bound(HIGH, Budget::new(200, 1000), Timeline::spin).await?;
    let clock = Clock::start(&[&subject]).await?;
    clock.until(500).await;
    assert_eq!(entries_during(clock.until(5500)).await, 10);
    Ok(())
}
