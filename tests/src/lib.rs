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
