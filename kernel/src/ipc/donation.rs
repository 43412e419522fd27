//! Under MCS, lending a scheduling context to a passive thread: one that has none.
//!
//! A caller's context goes to the server and comes back with the reply. The callers that have passed one
//! context on form a list, and only a reply to the last of them returns it.

use crate::object::queue::Notification;
use crate::object::reference::Ref;
use crate::object::sched_context::SchedContext;
use crate::object::thread::Thread;
use crate::object::waiter::{Object, Waiter};
use crate::scheduler::{Scheduling, binding};
use rel4_sys::fault::Fault;

/// Gives the sender's own context to the receiver of its message, if that is passive. A sender that
/// `awaits_reply` gets it back with that.
pub(super) fn lend(
    k: &impl Scheduling,
    sender: Ref<Waiter>,
    receiver: Ref<Waiter>,
    awaits_reply: bool,
) {
    let (Object::Thread(sender), Object::Thread(receiver)) = (sender.object(), receiver.object())
    else {
        return;
    };
    // The context of a timeout fault has nothing left for the handler.
    let may_lend = receiver.mcs.sched_context.get().is_none()
        && !matches!(sender.fault.get(), Some(Fault::Timeout { .. }));
    let Some(context) = sender.mcs.own_context().filter(|_| may_lend) else {
        return;
    };
    if awaits_reply {
        record_loan(sender, context);
    }
    binding::bind(k, context, receiver);
}

/// Makes a caller the last of those that have lent the context.
#[inline(always)]
pub(super) fn record_loan(caller: Ref<Thread>, context: Ref<SchedContext>) {
    let earlier = context.last_lender.replace(Some(caller));
    if let Some(earlier) = earlier {
        earlier.mcs.loan.context.set(None);
        earlier.mcs.loan.later.set(Some(caller));
    }
    caller.mcs.loan.earlier.set(earlier);
    caller.mcs.loan.context.set(Some(context));
}

/// Returns the context that a caller has lent, now that its call is over.
pub fn give_back(k: &impl Scheduling, caller: Ref<Thread>) {
    if let Some(context) = end_loan(caller)
        && caller.mcs.sched_context.get().is_none()
    {
        binding::bind(k, context, caller);
    }
}

/// Takes a caller out of its list, and returns the context if it was the last.
#[inline(always)]
pub(super) fn end_loan(caller: Ref<Thread>) -> Option<Ref<SchedContext>> {
    let (context, earlier) = (caller.mcs.loan.context.get(), caller.mcs.loan.earlier.get());
    forget_loan(caller);
    context?.last_lender.set(earlier);
    earlier.inspect(|earlier| earlier.mcs.loan.context.set(context));
    context
}

/// Takes a caller out of its list. The context stays where it is, and returns to no earlier caller.
#[inline]
pub fn forget_loan(caller: Ref<Thread>) {
    let loan = &caller.mcs.loan;
    (loan.context.take()).inspect(|context| context.last_lender.set(None));
    (loan.earlier.take()).inspect(|earlier| earlier.mcs.loan.later.set(None));
    (loan.later.take()).inspect(|later| later.mcs.loan.earlier.set(None));
}

/// Gives a passive thread that has taken a signal the notification's context, if that is free.
pub(super) fn lend_for_signal(
    k: &impl Scheduling,
    notification: Ref<Notification>,
    thread: Ref<Thread>,
) {
    if let Some(context) = notification.context.get()
        && context.thread.get().is_none()
        && thread.mcs.sched_context.get().is_none()
    {
        binding::bind(k, context, thread);
    }
}

/// Makes a thread passive that runs on the notification's context, and waits for it again.
pub(super) fn give_back_to_signal(
    k: &impl Scheduling,
    notification: Ref<Notification>,
    thread: Ref<Thread>,
) {
    if let Some(context) = notification.context.get()
        && context.thread.get() == Some(thread)
    {
        binding::unbind(k, context);
    }
}

/// Parts a context from its notification, if it has one.
pub fn unbind_notification(context: Ref<SchedContext>) {
    (context.notification.take()).inspect(|notification| notification.context.set(None));
}

/// Parts a context from its thread, its notification and the callers that have lent it.
pub fn unbind_all(k: &impl Scheduling, context: Ref<SchedContext>) {
    binding::unbind(k, context);
    unbind_notification(context);
    (context.last_lender.take()).inspect(|lender| lender.mcs.loan.context.set(None));
}
