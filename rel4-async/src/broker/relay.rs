//! A second thread, which turns the doorbells of the threads' pages into calls on the broker.
//!
//! Signals to the broker itself would come before any message, so a process that never stopped
//! signalling would shut out all callers. Such a process must not take all of the broker's core
//! either, so the relay pauses when the broker has had little rest.

use super::caps;
use crate::Result;
use crate::cap::{Endpoint, Rights};
use crate::memory::Typed;
use crate::protocol;
use crate::sel4::Message;
use crate::thread::{Builder, helper_stack};
use crate::time::{self, Duration, Instant};

/// The process number in the badge of the relay's calls. Their one word is the doorbells' badges.
pub const PROCESS: u64 = u64::MAX >> 1;

/// Under a flood, lower priorities get the core for one pause after each `WORK_PER_PAUSE` times as long.
const PAUSE: Duration = Duration::from_millis(1);
const WORK_PER_PAUSE: u32 = 4;

pub async fn start(builder: Builder) -> Result<()> {
    let badged = Typed::mint(caps().endpoint, Rights::all(), protocol::badge(PROCESS)).await?;
    let (broker, builder) = (
        badged.leak(),
        builder.name("broker's relay").stack(helper_stack(60 << 10)),
    );
    builder.spawn(move || run(broker)).await.map(drop)
}

async fn run(broker: Endpoint) {
    let mut message = Message::new();
    // The work that no rest has made up for.
    let (mut load, mut last_end) = (Duration::ZERO, Instant::now());
    while message
        .set_words(&[caps().doorbell.wait_blocking()])
        .is_ok()
    {
        let start = Instant::now();
        broker.call_blocking(&mut message);
        load = load.saturating_sub((start - last_end) * WORK_PER_PAUSE) + start.elapsed();
        if load >= PAUSE * WORK_PER_PAUSE {
            time::sleep(PAUSE).await;
            load = Duration::ZERO;
        }
        last_end = Instant::now();
    }
}
