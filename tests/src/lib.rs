//! What the tests share.
#![no_std]

extern crate alloc;

pub mod bare;
pub mod ipc;
pub mod rig;
pub mod sdk;
pub mod stress;
pub mod trees;
pub mod workshop;

/// Lets every other task and thread of this core run.
pub async fn pause() {
    rel4::time::sleep(rel4::time::Duration::from_millis(2)).await;
    // The host may have held the core for all of that time.
    rel4::thread::yield_now();
}

/// Ends the test as skipped unless `$condition` holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $reason:expr) => {
        if !$condition {
            rel4::testing::skip($reason);
            return Ok(());
        }
    };
}
