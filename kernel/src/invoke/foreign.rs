//! What a server needs to run a thread of another system's ABI.

use super::{Failure, ILLEGAL, Invocation, require};
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::smp::{self, RemoteCall};
use crate::{scheduler, threads};
use rel4_sys::extension::foreign::CONTEXT_START;

/// From now on every `ecall` of the thread is a fault.
pub fn set(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    require(thread != call.caller, ILLEGAL)?;
    scheduler::evict(k, thread);
    thread.is_foreign.set(true);
    Ok(())
}

pub fn read_context(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    let buffer = call.caller.receive_buffer.get().ok_or(ILLEGAL)?;
    require(thread != call.caller, ILLEGAL)?;
    scheduler::evict(k, thread);
    let words = &buffer.words[CONTEXT_START..];
    thread.context.export(&thread.float, words);
    words[0].set(thread.user_word(0));
    Ok(())
}

pub fn write_context(
    k: &Kernel,
    call: &Invocation<'_>,
    thread: Ref<Thread>,
) -> Result<(), Failure> {
    let [resumes] = call.words()?;
    let buffer = call.caller.send_buffer.get().ok_or(ILLEGAL)?;
    require(thread != call.caller, ILLEGAL)?;
    scheduler::evict(k, thread);
    if (thread.context).import(&thread.float, &buffer.words[CONTEXT_START..]) {
        // A core may still hold the old values.
        thread.fpu_core.set(None);
    }
    if resumes != 0 {
        threads::restart(k, thread);
    }
    Ok(())
}

pub fn sync_instructions(k: &Kernel, thread: Ref<Thread>) {
    smp::call_on(k, thread.core(), RemoteCall::SyncInstructions);
}
