//! Under MCS, telling user space that a budget has run out: by a timeout fault, or by a signal.

use super::endpoint::{self, SendMode};
use super::{Ipc, fault, signal};
use crate::arch::cpu;
use crate::object::reference::Ref;
use crate::object::sched_context::SchedContext;
use crate::object::thread::{Role, Thread};
use crate::scheduler::{self, accounting, binding};
use rel4_sys::fault::Fault;

/// Reports each context that is used up, among one that has just run and those that it lies within.
#[cold]
pub fn report(k: &impl Ipc, running: Ref<SchedContext>) {
    for context in running
        .and_outer()
        .filter(|&own| !binding::is_released(own))
    {
        raise_timeout(k, context);
        if let Some(notification) = context.notification.get()
            && context.signals_overrun.get()
            && context.refills().note_overrun(cpu::now())
        {
            signal(k, notification, context.badge.get());
        }
    }
}

/// A caller whose server has used up its budget has a timeout fault too.
pub(super) fn check_after_reply(k: &impl Ipc, caller: Ref<Thread>) {
    if let Some(context) = caller.mcs.own_context()
        && context.is_configured()
        && !binding::is_released(context)
    {
        raise_timeout(k, context);
    }
}

fn raise_timeout(k: &impl Ipc, context: Ref<SchedContext>) {
    if let Some(thread) = context.thread.get().filter(|thread| thread.is_runnable())
        && let Some((endpoint, rights, badge)) =
            fault::callable(thread.slot(Role::TIMEOUT_HANDLER).cap())
    {
        scheduler::unschedule(k, thread);
        let timeout = Fault::Timeout {
            badge: context.badge.get(),
            consumed: accounting::take_consumed(k, context),
        };
        fault::record(thread, timeout);
        endpoint::send(k, thread, endpoint, badge, rights, SendMode::Call);
    }
}
