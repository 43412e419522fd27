//! The invocations of a thread that only MCS has, or has in another form.

use super::configure::{Grant, Handler};
use super::sched_context::may_bind;
use super::{Failure, ILLEGAL, Invocation, invalid_cap, require, require_range};
use crate::ipc::donation;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::{Role, Thread};
use crate::scheduler::binding;
use crate::{cspace, reply_object, threads};
use rel4_sys::extension::{ABI_MCS, ABI_SMP};

/// `seL4_TCB_SetSchedParams`, which also sets the scheduling context and the fault handler.
pub fn set_sched_params(
    k: &Kernel,
    call: &Invocation<'_>,
    thread: Ref<Thread>,
) -> Result<(), Failure> {
    let ([limit, priority], [_, context, handler]) = (call.words()?, call.caps()?);
    let (limit, priority) = (call.authorised(limit)?, call.authorised(priority)?);
    let context = match context.cap() {
        Cap::SchedContext { context, .. } => Some(context),
        Cap::Null => None,
        _ => return Err(invalid_cap(2)),
    };
    let is_allowed = context.map_or(thread != call.caller, |context| may_bind(context, thread));
    require(is_allowed, ILLEGAL)?;
    let handler = Handler::decode(handler, 3)?;

    thread.max_priority.set(limit);
    threads::set_priority(k, thread, priority);
    match context {
        Some(context) if context.thread.get().is_none() => binding::bind(k, context, thread),
        Some(_) => {}
        None => remove_time(k, thread),
    }
    handler.install(k, thread, Role::FaultHandler);
    Ok(())
}

pub fn set_timeout_endpoint(
    k: &Kernel,
    call: &Invocation<'_>,
    thread: Ref<Thread>,
) -> Result<(), Failure> {
    let [handler] = call.caps()?;
    require(thread.uses_mcs_abi(), ILLEGAL)?;
    Handler::decode(handler, 1)?.install(k, thread, Role::TIMEOUT_HANDLER);
    Ok(())
}

pub fn set_abi(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    let [abi] = call.words()?;
    require_range(abi, ABI_SMP, ABI_MCS)?;
    require(thread == call.caller || thread.is_inactive(), ILLEGAL)?;
    if thread.mcs.has_mcs_abi.replace(abi == ABI_MCS) != (abi == ABI_MCS) {
        reply_object::forget(thread);
        for role in [Role::FaultHandler, Role::Reply] {
            Handler::NONE.install(k, thread, role);
        }
    }
    Ok(())
}

pub fn share_context(
    k: &Kernel,
    call: &Invocation<'_>,
    thread: Ref<Thread>,
) -> Result<(), Failure> {
    let [argument] = call.caps()?;
    let source = match argument.cap() {
        Cap::SchedContext { .. } => argument,
        Cap::Thread(other) => other.slot(Role::SharedContext),
        Cap::Null => {
            require(thread != call.caller, ILLEGAL)?;
            remove_time(k, thread);
            return Ok(());
        }
        _ => return Err(invalid_cap(1)),
    };
    let context = source
        .cap()
        .sched_context()
        .filter(|context| context.is_configured());
    let (context, slot) = (context.ok_or(ILLEGAL)?, thread.slot(Role::SharedContext));
    if source != slot {
        // The fast path answers a thread that shares with no look at its loan.
        donation::forget_loan(thread);
        Grant::of(source)?.replace(k, slot);
        binding::share(k, thread, Some(context));
    }
    Ok(())
}

fn remove_time(k: &Kernel, thread: Ref<Thread>) {
    cspace::delete(k, thread.slot(Role::SharedContext));
    binding::share(k, thread, None);
}
