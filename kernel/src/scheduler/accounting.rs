//! Under MCS, charging a core's time to scheduling contexts, and holding back the jobs that have none.
//!
//! A job is checked only when its turn has come, on its own core. So a context needs no list of the
//! threads that share it, and waking a thread is the same with and without MCS.

use super::preemption;
use super::units::{least_budget, microseconds};
use super::{
    Job, Next, Scheduler, Scheduling, end_turn, request_reschedule_on, timer, unload_thread,
};
use crate::arch::cpu;
use crate::object::reference::{Link, Ref};
use crate::object::sched_context::SchedContext;
use crate::object::thread::Thread;
use core::cell::Cell;

/// What a core's time goes to.
pub(super) struct Account {
    /// With those that it lies within. `None` while the core idles.
    pub(super) context: Link<SchedContext>,
    /// The time up to which they have been charged.
    since: Cell<u64>,
    /// The refill that the last throttled thread waits for, and how many waited for it before that one.
    last_throttled: Cell<(u64, u64)>,
}

impl Account {
    pub const fn new() -> Self {
        Self {
            context: Cell::new(None),
            since: Cell::new(0),
            last_throttled: Cell::new((0, 0)),
        }
    }

    fn contexts(&self) -> impl Iterator<Item = Ref<SchedContext>> + use<> {
        self.context.get().into_iter().flat_map(Ref::and_outer)
    }

    /// A deadline for a thread that waits for the refill at `time`. Each is a tick later than the one
    /// before, so that the threads keep their order.
    fn next_deadline(&self, time: u64) -> u64 {
        let (last, before) = self.last_throttled.get();
        let ahead = if last == time { before + 1 } else { 0 };
        self.last_throttled.set((time, ahead));
        time.saturating_add(ahead)
    }

    fn charge(&self) -> u64 {
        let now = cpu::now();
        let used = now.saturating_sub(self.since.replace(now));
        for context in self.contexts() {
            let used = used + u64::from(context.overhead.take());
            context.consumed.update(|sum| sum.saturating_add(used));
            context.refills().charge(used, now, least_budget());
        }
        now
    }
}

/// Charges this core's time so far. If that has used up a budget, returns the context that was running.
pub(super) fn settle(k: &impl Scheduling) -> Option<Ref<SchedContext>> {
    let own = k.scheduler();
    let now = own.account.charge();
    let mut has_run_out = false;
    for context in own.account.contexts() {
        let refills = context.refills();
        if !context.is_round_robin() {
            has_run_out |= refills.due() > now;
        } else if refills.left() < least_budget() {
            refills.renew();
            if own.current().is_some() && own.current() == context.thread.get() {
                end_turn(k);
            }
        }
    }
    // A budget that is shorter than a turn must go round too. If a worker used it, the thread may be another's.
    let must_wait =
        |thread: Ref<Thread>| thread.mcs.shares_context.get() && release_time(thread) > Some(now);
    if has_run_out && own.current().is_some_and(must_wait) {
        end_turn(k);
    }
    has_run_out.then(|| own.account.context.take())?
}

/// When the thread and its worker may run, or `None` if they have no time at all.
pub fn release_time(thread: Ref<Thread>) -> Option<u64> {
    let mut latest = 0;
    for context in thread.mcs.sched_context.get()?.and_outer() {
        if !context.is_configured() || context.has_lost_outer() {
            return None;
        }
        latest = latest.max(context.refills().due());
    }
    Some(latest)
}

/// Whether a release time has come, in the scheduler's present run.
pub(super) fn is_due(k: &impl Scheduling, time: u64) -> bool {
    time <= k.scheduler().account.since.get()
}

/// Holds back the thread that was chosen to run, if it has no time now, and says what to do then.
pub(super) fn throttle(k: &impl Scheduling, thread: Ref<Thread>) -> Option<Next> {
    match release_time(thread) {
        Some(time) if is_due(k, time) => return None,
        Some(time) => timer::set_deadline(k, thread, k.scheduler().account.next_deadline(time)),
        None => {}
    }
    thread.mcs.is_throttled.set(true);
    // The thread that had the core has blocked, is this one, or is back in its queue.
    unload_thread(k);
    Some(end_throttling(k, thread))
}

/// Charges this run of the scheduler to the owner of the job that it has held back.
pub(super) fn end_throttling(k: &impl Scheduling, owner: Ref<Thread>) -> Next {
    add_overhead(k, owner, k.scheduler().account.since.get());
    preemption::retry(k)
}

/// Moves the time since `start` from this core's account to a thread's, and returns the present time.
/// Otherwise a process could take the time of others by having many threads wait.
pub(super) fn add_overhead(k: &impl Scheduling, owner: Ref<Thread>, start: u64) -> u64 {
    let now = cpu::now();
    let spent = now.saturating_sub(start);
    k.scheduler().account.since.update(|since| since + spent);
    if let Some(innermost) = owner.mcs.sched_context.get() {
        (innermost.and_outer()).for_each(|context| context.add_overhead(spent));
    }
    now
}

/// From now on, charges this core's time for `job`, and sets the timer for the end of its budget.
pub(super) fn start(k: &impl Scheduling, job: Option<Job>) {
    let account = &k.scheduler().account;
    let (owner, now) = (job.map(Job::owner), account.since.get());
    let innermost = owner.and_then(|owner| owner.mcs.sched_context.get());
    let is_new = account.context.replace(innermost) != innermost;
    let mut left = u64::MAX;
    for context in account.contexts() {
        let (refills, is_bound) = (context.refills(), context.thread.get() == owner);
        // A sporadic thread's period began when it unblocked.
        let has_begun =
            context.is_sporadic.get() && is_bound && owner.is_some_and(|it| it.is_runnable());
        if is_new && !has_begun && !context.is_round_robin() && !runs_elsewhere(k, context) {
            refills.activate(now);
        }
        if is_bound || !context.is_round_robin() {
            left = left.min(refills.left());
        }
    }
    timer::set_budget_end(k, now.saturating_add(left));
}

/// Starts the period of a sporadic thread that has stopped waiting, unless its context is running.
pub(super) fn note_unblocked(k: &impl Scheduling, thread: Ref<Thread>) {
    if let Some(context) = thread.mcs.sched_context.get()
        && context.is_sporadic.get()
        && running_on(k, context).next().is_none()
    {
        context.refills().activate(cpu::now());
    }
}

/// Whether the core can go to this thread with no change to its account or its timer.
#[inline(always)]
pub(super) fn continues(k: &impl Scheduling, thread: Ref<Thread>) -> bool {
    thread.mcs.shares_context.get()
        && !thread.uses_mcs_abi()
        && thread.mcs.sched_context.get() == k.scheduler().account.context.get()
}

/// The cores whose time is being charged to this context.
fn running_on<K: Scheduling>(
    k: &K,
    context: Ref<SchedContext>,
) -> impl Iterator<Item = (usize, &Scheduler)> {
    let all = k.cores().map(|core| (core, k.scheduler_at(core)));
    all.filter(move |(_, scheduler)| scheduler.account.contexts().any(|own| own == context))
}

/// Whether its period is under way on another core, which has yet to charge for it.
fn runs_elsewhere(k: &impl Scheduling, context: Ref<SchedContext>) -> bool {
    running_on(k, context).any(|(core, _)| core != k.index())
}

/// Brings a context up to date and takes it off every core, before it changes or is deleted. Until
/// those cores schedule, the context around it pays.
pub fn stop(k: &impl Scheduling, context: Ref<SchedContext>) {
    for (core, scheduler) in running_on(k, context) {
        scheduler.account.charge();
        scheduler.account.context.set(context.and_outer().nth(1));
        request_reschedule_on(k, core);
    }
}

/// The microseconds that a context has used since this was last asked.
pub fn take_consumed(k: &impl Scheduling, context: Ref<SchedContext>) -> usize {
    running_on(k, context).for_each(|(_, scheduler)| _ = scheduler.account.charge());
    microseconds(context.consumed.take()) as usize
}

/// MCS's Yield: the current thread gives up the refill that it is using, and its turn.
pub fn give_up_refill(k: &impl Scheduling, thread: Ref<Thread>) {
    if let Some(context) = thread.mcs.own_context() {
        stop(k, context);
        let (refills, now) = (context.refills(), cpu::now());
        if context.is_round_robin() {
            refills.renew();
        } else if refills.due() <= now {
            refills.charge(refills.left(), now, least_budget());
        }
    }
    end_turn(k);
}
