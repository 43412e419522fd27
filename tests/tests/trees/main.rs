//! Process trees, programs from bytes, and pagers. The children are `trees-peer`.
#![no_std]
#![no_main]

extern crate alloc;

mod dropped;
mod files;
mod nesting;
mod pagers;

use rel4::{Result, memory};
use rel4_tests::pause;

/// With a heap that never has to grow, so that free memory changes only as the tests expect.
#[rel4::main(heap = 8 << 20)]
async fn main() {}

/// Runs `scenario` twice, since the first run may make page tables, which stay. If the second keeps
/// anything, the test runs out of time.
async fn gives_all_back(scenario: impl AsyncFn() -> Result<()>) -> Result<()> {
    scenario().await?;
    for _ in 0..4 {
        pause().await;
    }
    let before = memory::usage();
    scenario().await?;
    // Channels are released a little later.
    while memory::usage().free_memory < before.free_memory
        || memory::usage().free_slots < before.free_slots
    {
        pause().await;
    }
    Ok(())
}
