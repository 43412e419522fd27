//! What the tests share.
#![no_std]

extern crate alloc;

pub mod bare;
mod code;
pub mod ipc;
pub mod rig;
pub mod sdk;
pub mod stress;
pub mod trees;
pub mod workshop;

use rel4::thread::Backend;

/// Gives the other tasks and threads of this core time to run. The host may hold the core for all of it, so a
/// test that depends on another thread's step must also yield, or wait for that step.
pub async fn pause() {
    rel4::time::sleep(rel4::time::Duration::from_millis(2)).await;
}

/// The backend of the machine's hardware. Without any it is `Aia`, which falls back.
pub fn hardware_backend() -> Backend {
    (rel4::Env::get().uintc_control()).map_or(Backend::Aia, |_| Backend::Uintc)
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
