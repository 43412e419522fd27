//! Under MCS, giving a thread a scheduling context and taking it away.

use super::placement::{change_core, evict, unschedule};
use super::{Scheduling, accounting, enqueue, make_ready, worker};
use crate::arch::cpu;
use crate::object::reference::Ref;
use crate::object::sched_context::SchedContext;
use crate::object::thread::Thread;
use rel4_sys::message::MessageInfo;

/// Gives a context to a thread that has none, and takes it from any thread that has it.
pub fn bind(k: &impl Scheduling, context: Ref<SchedContext>, thread: Ref<Thread>) {
    unbind(k, context);
    context.thread.set(Some(thread));
    thread.mcs.sched_context.set(Some(context));
    update_thread(k, context);
    if thread.is_runnable() {
        accounting::note_unblocked(k, thread);
    }
}

/// Like [`bind`], for the current thread's context and a thread that is about to get its core.
#[inline(always)]
pub fn pass(context: Ref<SchedContext>, current: Ref<Thread>, next: Ref<Thread>) {
    current.mcs.sched_context.set(None);
    next.mcs.sched_context.set(Some(context));
    context.thread.set(Some(next));
}

/// Takes a context from the thread that has it, if one does.
pub fn unbind(k: &impl Scheduling, context: Ref<SchedContext>) {
    if let Some(thread) = context.thread.take() {
        thread.mcs.sched_context.set(None);
        recheck_time(k, thread);
    }
}

/// Leaves a thread with this context to share, or with no time. It is bound to none afterwards.
pub fn share(k: &impl Scheduling, thread: Ref<Thread>, shared: Option<Ref<SchedContext>>) {
    thread.mcs.own_context().inspect(|own| own.thread.set(None));
    thread.mcs.sched_context.set(shared);
    thread.mcs.shares_context.set(shared.is_some());
    recheck_time(k, thread);
}

/// Makes the context's thread see a change to it, and move to its core. An interrupt file cannot move.
pub fn update_thread(k: &impl Scheduling, context: Ref<SchedContext>) {
    let (Some(thread), core) = (context.thread.get(), context.core.get().into()) else {
        return;
    };
    if thread.core() != core && thread.file().is_none() {
        evict(k, thread);
        change_core(k, thread, core);
    }
    recheck_time(k, thread);
}

/// Whether the context has budget that a thread could use now.
pub fn is_released(context: Ref<SchedContext>) -> bool {
    context.is_configured() && context.refills().due() <= cpu::now()
}

/// Has the scheduler check the time of a thread and of its worker again.
fn recheck_time(k: &impl Scheduling, thread: Ref<Thread>) {
    if thread.mcs.is_throttled.get() {
        unschedule(k, thread);
        make_ready(k, thread);
    } else if thread.core() != k.index() {
        evict(k, thread);
    } else if k.scheduler().current() == Some(thread) {
        // It may be in the middle of a syscall that has yet to block.
        k.scheduler().request_reschedule();
    }
    worker::requeue(k, thread);
}

/// Puts the thread of a context first among those of its priority. If it then comes before `yielder`,
/// the current thread, that one gets its answer when it next runs.
pub fn yield_to(
    k: &impl Scheduling,
    context: Ref<SchedContext>,
    yielder: Option<Ref<Thread>>,
) -> bool {
    context
        .yielder
        .get()
        .inspect(|&earlier| end_yield(k, earlier));
    let may_run = |thread: &Ref<Thread>| thread.is_runnable() && is_released(context);
    let Some(thread) = context.thread.get().filter(may_run) else {
        return false;
    };
    let yielder =
        yielder.filter(|own| own.core() == thread.core() && own.priority <= thread.priority);
    if let Some(yielder) = yielder {
        yielder.mcs.yielded_to.set(Some(context));
        context.yielder.set(Some(yielder));
        evict(k, yielder);
    }
    unschedule(k, thread);
    enqueue(k, thread);
    yielder.is_some()
}

/// Answers the thread's YieldTo, if it is in one.
#[inline]
pub fn end_yield(k: &impl Scheduling, thread: Ref<Thread>) {
    if let Some(context) = cancel_yield(thread) {
        thread.context.words()[0].set(accounting::take_consumed(k, context));
        thread.context.receive(0, MessageInfo::new(0, 0, 1));
    }
}

/// Ends the thread's YieldTo without an answer, and returns the context that it yielded to.
#[inline]
pub fn cancel_yield(thread: Ref<Thread>) -> Option<Ref<SchedContext>> {
    (thread.mcs.yielded_to.take()).inspect(|context| context.yielder.set(None))
}
