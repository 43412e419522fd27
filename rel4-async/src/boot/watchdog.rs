//! When the run's time is up, has every thread of every process report what it waits for.
//!
//! It is a thread of its own so that no other sleeps with a deadline, which could hide a lost wake-up.

use crate::broker::{self, link, protocol::Request};
use crate::thread::{Backend, Builder, Info};
use crate::{Result, print, time};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use rel4_sys::report::Report;

const NAME: &str = "watchdog";
/// Between two reports, so that they do not mix on the console.
const TURN: Duration = Duration::from_millis(30);
/// How long a thread has for its own report, before it counts as busy.
const PATIENCE: Duration = Duration::from_millis(700);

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
        print!("{}", Report::TimeUp);
        ask_each(|nth| Request::Stall { nth }).await;
        time::sleep(PATIENCE).await;
        ask_each(|nth| Request::Inspect { nth }).await;
    };
    let builder = Builder::new()
        .name(NAME)
        .priority(broker::PRIORITY)
        .backend(Backend::Notify)
        .stack(60 * 1024);
    builder.spawn(watch).await.map(drop)
}

async fn ask_each(request: fn(usize) -> Request<'static>) {
    let mut nth = 0;
    while let Ok(true) = link::call(&request(nth)) {
        time::sleep(TURN).await;
        nth += 1;
    }
}

/// Whether the reports depend on this thread, which therefore goes on and is no part of them.
pub fn is_exempt(thread: &Info) -> bool {
    thread.priority == broker::PRIORITY && [NAME, "broker"].contains(&thread.name.as_str())
}
