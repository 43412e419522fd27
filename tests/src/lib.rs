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

use alloc::boxed::Box;
use core::any::Any;
use rel4::cap::Tcb;
use rel4::memory::{Slot, allocate};
use rel4::thread::Backend;
use rel4::{Env, Result};

/// Gives the other tasks and threads of this core time to run. The host may hold the core for all of it, so a
/// test that depends on another thread's step must also yield, or wait for that step.
pub async fn pause() {
    rel4::time::sleep(rel4::time::Duration::from_millis(2)).await;
}

/// The backend of the machine's hardware. Without any it is `Aia`, which falls back.
pub fn hardware_backend() -> Backend {
    (Env::get().uintc_control()).map_or(Backend::Aia, |_| Backend::Uintc)
}

/// Attaches the thread to that hardware, which the machine must have. Keep the result while it matters.
pub async fn attach(thread: Tcb) -> Result<Box<dyn Any>> {
    let env = Env::get();
    if let Some(control) = env.uintc_control() {
        let (receiver, table) = (allocate().await?, allocate().await?);
        (control.uintr_attach_receiver(thread, *receiver, *table)).await?;
        return Ok(Box::new((receiver, table)));
    }
    let (control, doorbell) = (env.uintr_control(), Slot::new()?);
    let control = control.expect("the machine has guest files");
    control.uintr_attach_blocking(thread, doorbell.path())?;
    Ok(Box::new(doorbell))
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
