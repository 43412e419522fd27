//! Attaching a thread to a guest file.

use super::{DONE, ILLEGAL, Invocation, Outcome, require};
use crate::kernel::Kernel;
use crate::object::lookup::find_empty;
use crate::object::thread::State;
use crate::smp::{self, RemoteCall};
use crate::{cspace, scheduler, threads, uintr, vspace};
use rel4_sys::error::KernelError;

/// Gives a thread a free interrupt file, and the caller a capability to its doorbell.
pub fn attach(k: &Kernel, call: &Invocation<'_>) -> Outcome {
    let [index, depth] = call.words()?;
    let [_, root] = call.caps()?;
    let thread = call.thread_argument()?;
    require(!thread.is_attached(), ILLEGAL)?;
    let destination = find_empty(root.cap(), index, depth)?;
    let core = thread.core();
    let file = uintr::free_file(k, core).ok_or(KernelError::NotEnoughMemory { free: 0 })?;

    // Whoever could signal the file's last thread must not reach this one.
    let doorbell = uintr::doorbell(k, core, file);
    cspace::revoke(k, doorbell)?;
    vspace::finish_shootdown(k);
    smp::call_on(k, core, RemoteCall::ResetFile(file));

    destination.insert_child(doorbell.cap(), doorbell);
    scheduler::evict(k, thread);
    if thread.state.get() == State::Sleeping {
        threads::restart(k, thread);
    }
    uintr::assign(k, thread, file);
    DONE
}
