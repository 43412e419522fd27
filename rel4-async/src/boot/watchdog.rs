//! When the run's time is up, has every thread of every process report what it waits for.
//!
//! It is a thread of its own so that no other sleeps with a deadline, which could hide a lost wake-up.

use crate::broker::{self, link, protocol::Request};
use crate::thread::{Backend, Builder};
use crate::{Result, time};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

/// When the limit began to count, in nanoseconds.
static START: AtomicU64 = AtomicU64::new(0);

/// Starts the count again, for the next test.
pub fn restart() {
    START.store(time::now_nanos(), Relaxed);
}

pub async fn start(limit: Option<Duration>) -> Result<()> {
    let Some(limit) = limit else { return Ok(()) };
    let watch = async move || {
        while let Some(left) = limit.checked_sub(Duration::from_nanos(
            time::now_nanos().saturating_sub(START.load(Relaxed)),
        )) {
            time::sleep(left).await;
        }
        _ = link::call::<()>(&Request::Stall);
    };
    let builder = Builder::new()
        .name("watchdog")
        .priority(broker::PRIORITY)
        .backend(Backend::Notify)
        .stack(60 * 1024);
    builder.spawn(watch).await.map(drop)
}
