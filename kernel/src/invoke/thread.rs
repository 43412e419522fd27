//! The invocations of a thread.

use super::configure::configure;
use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, Reply, buffer, foreign, invalid_argument,
    registers, require, thread_mcs,
};
use crate::abi::IS_MCS;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::smp::Smp;
use crate::{ipc, scheduler, threads};
use rel4_sys::label::Label;
use rel4_sys::object::{Rights, TcbFlags};

pub fn invoke(k: &Kernel, call: &Invocation<'_>, label: Label, thread: Ref<Thread>) -> Outcome {
    match label {
        Label::TcbReadRegisters => return registers::read(k, call, thread),
        Label::TcbWriteRegisters => registers::write(k, call, thread)?,
        Label::TcbCopyRegisters => registers::copy(k, call, thread)?,
        Label::TcbConfigure | Label::TcbSetSpace | Label::TcbSetIpcBuffer => {
            configure(k, call, label, thread)?;
        }
        Label::TcbSetPriority => {
            let [priority] = call.words()?;
            threads::set_priority(k, thread, call.authorised(priority)?);
        }
        Label::TcbSetMcPriority => {
            let [limit] = call.words()?;
            thread.max_priority.set(call.authorised(limit)?);
        }
        Label::TcbSetSchedParams if call.caller.uses_mcs_abi() => {
            thread_mcs::set_sched_params(k, call, thread)?
        }
        Label::TcbSetSchedParams => {
            let [limit, priority] = call.words()?;
            let (limit, priority) = (call.authorised(limit)?, call.authorised(priority)?);
            thread.max_priority.set(limit);
            threads::set_priority(k, thread, priority);
        }
        Label::TcbSuspend => threads::suspend(k, thread),
        Label::TcbResume => threads::restart(k, thread),
        Label::TcbBindNotification => bind(call, thread)?,
        Label::TcbUnbindNotification => {
            require(thread.bound.get().is_some(), ILLEGAL)?;
            ipc::unbind(thread);
            // Entries that were made from the notification must no longer reach this thread.
            if thread.receiver().is_some() {
                threads::detach(k, thread);
            }
        }
        Label::TcbSetAffinity => {
            let [core] = call.words()?;
            let may_move = thread.file().is_none() || core == thread.core();
            let is_bound = IS_MCS && thread.mcs.own_context().is_some();
            require(k.cores().contains(&core) && may_move && !is_bound, ILLEGAL)?;
            scheduler::change_core(k, thread, core);
        }
        Label::TcbSetTlsBase => {
            let [base] = call.words()?;
            scheduler::evict(k, thread);
            thread.context.set_thread_pointer(base);
        }
        Label::TcbSetFlags => return set_flags(k, call, thread),
        Label::TcbSetSyscallBuffer => buffer::set(k, call, thread)?,
        Label::TcbDetachUintr => {
            require(thread.is_attached(), ILLEGAL)?;
            threads::detach(k, thread);
        }
        Label::TcbSetForeign => foreign::set(k, call, thread)?,
        Label::TcbReadContext => foreign::read_context(k, call, thread)?,
        Label::TcbWriteContext => foreign::write_context(k, call, thread)?,
        Label::TcbSyncInstructions => foreign::sync_instructions(k, thread),
        Label::TcbSetTimeoutEndpoint if IS_MCS => {
            thread_mcs::set_timeout_endpoint(k, call, thread)?
        }
        Label::TcbSetAbi if IS_MCS => thread_mcs::set_abi(k, call, thread)?,
        Label::TcbShareSchedContext if IS_MCS => thread_mcs::share_context(k, call, thread)?,
        _ => return Err(ILLEGAL),
    }
    DONE
}

/// There is one domain, and every thread is in it.
pub fn set_domain(call: &Invocation<'_>) -> Outcome {
    let [domain] = call.words()?;
    require(domain == 0, invalid_argument(0))?;
    let [thread] = call.caps()?;
    require(matches!(thread.cap(), Cap::Thread(_)), invalid_argument(1))?;
    DONE
}

fn bind(call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    let [slot] = call.caps()?;
    let Cap::Notification {
        rights,
        notification,
        ..
    } = slot.cap()
    else {
        return Err(ILLEGAL);
    };
    let is_free =
        notification.bound.get().is_none() && notification.queue.waiters.first().is_none();
    require(
        thread.bound.get().is_none() && rights.allow(Rights::READ) && is_free,
        ILLEGAL,
    )?;
    notification.bound.set(Some(thread));
    thread.bound.set(Some(notification));
    Ok(())
}

fn set_flags(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Outcome {
    let [clear, set] = call.words()?.map(TcbFlags::from_bits_truncate);
    let mut flags = TcbFlags::empty();
    flags.set(TcbFlags::FPU_DISABLED, thread.fpu_disabled.get());
    let flags = flags.difference(clear).union(set);
    scheduler::evict(k, thread);
    thread
        .fpu_disabled
        .set(flags.contains(TcbFlags::FPU_DISABLED));
    Ok(Reply::Word(flags.bits()))
}
