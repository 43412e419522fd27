//! Remote calls: what the holder of the lock has another core do.
//!
//! A core serves calls while it waits for the lock, and an interrupt makes it wait. The holder does
//! nothing until the call is done, so the called core may touch its own state meanwhile.

use super::Smp;
use super::lock::wait_until;
use crate::arch::{File, interrupts};
use crate::bits::set_bits;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::fence;

/// What only the core itself can do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemoteCall {
    /// Come into the kernel, as for a shootdown. The core cannot leave before it gets the lock.
    LeaveUserMode,
    /// Save what the hardware holds of the current thread.
    UnloadThread,
    /// Stop using any thread's page tables.
    UnloadSpaces,
    /// Fetch the code that other cores have written.
    SyncInstructions,
    ResetFile(File),
}

/// Has a core, which may be this one, run a call, and waits until it is done.
pub fn call_on(k: &impl Smp, core: usize, call: RemoteCall) {
    if core == k.index() {
        k.run(call);
    } else {
        call_on_each(k, 1 << core, call);
    }
}

/// Has each of these other cores run a call, and waits until all are done.
pub fn call_on_each(k: &impl Smp, cores: u8, call: RemoteCall) {
    for index in set_bits(cores.into()) {
        let core = k.core_at(index);
        core.call.set(call);
        core.status.caller.store(k.index() as u32, Relaxed);
        core.status.has_call.store(true, Release);
        interrupts::interrupt_core(index);
    }
    wait_until(k, || {
        set_bits(cores.into()).all(|index| !k.core_at(index).status.has_call.load(Acquire))
    });
}

/// Runs the call that the holder of the lock has made on this core, if there is one.
pub fn serve_call(k: &impl Smp) {
    let status = &k.core().status;
    if !status.has_call.load(Relaxed) {
        return;
    }
    // Pairs with the store of `has_call` in `call_on_each`.
    fence(Acquire);
    k.run(k.core().call.get());
    let caller = status.caller.load(Relaxed) as usize;
    status.has_call.store(false, Release);
    // Pairs with the setting of the caller's stopped bit in `wait_until`.
    fence(SeqCst);
    if k.lock().look().stopped() >> caller & 1 != 0 {
        interrupts::interrupt_core(caller);
    }
}
