//! When the run's time is up, has every thread of every process report what it waits for.
//!
//! It is a thread of its own so that no other sleeps with a deadline, which could hide a lost wake-up.

use crate::base::clock;
use crate::protocol::{self, BROKER_PRIORITY, Request};
use crate::thread::{Builder, helper_stack};
use crate::{Result, print, time};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use rel4_sys::tool::report::Report;

/// Between two reports, so that they do not mix on the console.
const PAUSE: Duration = Duration::from_millis(30);
/// How long a thread has for its own report, before it counts as busy.
const REPORT_TIME: Duration = Duration::from_millis(700);

/// When the limit began to count, in nanoseconds.
static START: AtomicU64 = AtomicU64::new(0);

/// Starts the count again, for the next test.
pub fn restart() {
    START.store(clock::now_nanos(), Relaxed);
}

pub async fn start(limit: Option<Duration>) -> Result<()> {
    let Some(limit) = limit else { return Ok(()) };
    let watch = async move || {
        while let Some(left) = limit.checked_sub(Duration::from_nanos(
            clock::now_nanos().saturating_sub(START.load(Relaxed)),
        )) {
            time::sleep(left).await;
        }
        print!("{}", Report::TimeUp);
        ask_each(|nth| Request::Stall { nth }).await;
        time::sleep(REPORT_TIME).await;
        ask_each(|nth| Request::Inspect { nth }).await;
    };
    let builder = Builder::new()
        .name("watchdog")
        .priority(BROKER_PRIORITY)
        .system()
        .stack(helper_stack(60 << 10));
    builder.spawn(watch).await.map(drop)
}

async fn ask_each(request: fn(usize) -> Request<'static>) {
    let mut nth = 0;
    while let Ok(true) = protocol::call(&request(nth)) {
        time::sleep(PAUSE).await;
        nth += 1;
    }
}
