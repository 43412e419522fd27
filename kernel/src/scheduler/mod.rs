//! Who runs next: fixed priorities on each core, and round robin within one.
//!
//! The scheduler orders [`Job`]s. A job is a thread, or the worker of a thread's syscall buffer, and
//! either way runs at the priority of that thread, its owner.

pub mod accounting;
pub mod binding;
mod deadlines;
mod placement;
pub mod preemption;
mod ready;
pub mod sleep;
mod switch;
pub mod timer;
pub mod units;
pub mod worker;

pub use placement::{change_core, evict, resume, set_priority, unschedule};
pub use ready::Job;
pub use switch::{
    HandOver, grant_fpu, hand_over_to_woken, may_hand_over, unload_thread, would_run_next,
};

use crate::abi::IS_MCS;
use crate::arch::cpu;
use crate::object::reference::{Link, Ref};
use crate::object::sched_context::SchedContext;
use crate::object::thread::{State, Thread};
use crate::smp;
use crate::uintr::UserInterrupts;
use core::cell::Cell;
use ready::{Kind, Rank, Ready};

/// Access to the state of scheduling.
pub trait Scheduling: UserInterrupts {
    fn scheduler(&self) -> &Scheduler;
    fn scheduler_at(&self, core: usize) -> &Scheduler;
}

/// One core's scheduler.
#[repr(C)]
pub struct Scheduler {
    /// The thread whose registers the core has. It may have blocked since the core entered.
    current: Link<Thread>,
    /// The thread last woken by this core, kept out of `ready` because it often runs next.
    woken: Link<Thread>,
    /// The owner of the queued worker that the core runs while it shares the lock.
    sharing_worker: Link<Thread>,
    /// The scheduler must look before the core returns to a thread.
    reschedule: Cell<bool>,
    /// The current thread goes to the back of its queue.
    yielded: Cell<bool>,
    /// A worker may run before a thread of its own priority.
    workers_turn: Cell<bool>,
    /// The core has no thread to run, and must be interrupted to notice one.
    idle: Cell<bool>,
    /// A thread has come to the core whose code another core may have written.
    has_new_code: Cell<bool>,
    /// A deletion was preempted here, and the core finishes it before it idles.
    has_idle_work: Cell<bool>,
    fpu: switch::Fpu,
    tally: preemption::Tally,
    timer: timer::Timer,
    account: accounting::Account,
    ready: Ready,
}

/// What a core does next.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// If the job is a thread, it is now the current one.
    Run(Job),
    /// Wait for an interrupt.
    Idle,
    /// Let other cores have the lock, and then ask again.
    Pause,
    /// Ask again: the queues have changed.
    Retry,
    /// Report that this context, or one that it lies within, has run out. Then ask again.
    Overrun(Ref<SchedContext>),
}

impl Scheduler {
    pub const fn new() -> Self {
        Self {
            current: Cell::new(None),
            woken: Cell::new(None),
            sharing_worker: Cell::new(None),
            reschedule: Cell::new(false),
            yielded: Cell::new(false),
            workers_turn: Cell::new(false),
            idle: Cell::new(false),
            has_new_code: Cell::new(false),
            has_idle_work: Cell::new(false),
            fpu: switch::Fpu::new(),
            tally: preemption::Tally::new(),
            timer: timer::Timer::new(),
            account: accounting::Account::new(),
            ready: Ready::new(),
        }
    }

    #[inline(always)]
    pub fn current(&self) -> Option<Ref<Thread>> {
        self.current.get()
    }

    /// The owner given to [`worker::queue_for_sharing`], unless its worker has left the queue since.
    #[inline]
    pub fn sharing_worker(&self) -> Option<Ref<Thread>> {
        self.sharing_worker.get()
    }

    #[inline(always)]
    pub fn must_reschedule(&self) -> bool {
        self.reschedule.get()
    }

    /// Has the core ask for [`next`] before it returns to a thread.
    #[inline]
    pub fn request_reschedule(&self) {
        self.reschedule.set(true);
    }

    /// Notes whether the core is waiting without the lock, for an interrupt or for requests.
    pub fn set_idle(&self, idle: bool) {
        self.idle.set(idle);
    }

    /// Notes that the core has work for when no thread can run.
    pub fn leave_idle_work(&self) {
        self.has_idle_work.set(true);
    }

    /// Whether it had, since this was last asked.
    pub fn take_idle_work(&self) -> bool {
        self.has_idle_work.take()
    }

    /// The current thread, and then the others that can run, in the order of their turns.
    pub fn threads(&self) -> impl Iterator<Item = Ref<Thread>> {
        let outside = [self.current.get(), self.woken.get()];
        outside
            .into_iter()
            .flatten()
            .chain(self.ready.iter(Kind::Thread))
    }

    /// The owners of the workers in this core's queue.
    pub fn workers(&self) -> impl Iterator<Item = Ref<Thread>> {
        self.ready.iter(Kind::Worker)
    }

    /// Takes the best runnable thread out of the queues, and puts the others in.
    #[inline(always)]
    fn choose(&self) -> Option<Ref<Thread>> {
        let ready = &self.ready;
        let top = || ready.top(Kind::Thread);
        let current = self.current.get().filter(|thread| thread.is_runnable());
        let yielded = self.yielded.take();
        let put_back = |current| match yielded {
            true => ready.push_back(Job::Thread(current)),
            false => ready.push_front(Job::Thread(current)),
        };
        if let Some(woken) = self.woken.take() {
            let running = Rank::of_optional(current);
            if Rank::of(woken) > running && Rank::of(woken) >= top() {
                current.map(put_back);
                return Some(woken);
            } else if Rank::of(woken) == running {
                ready.push_back(Job::Thread(woken));
            } else {
                ready.push_front(Job::Thread(woken));
            }
        }
        if let Some(current) = current {
            if Rank::of(current) > top() || (Rank::of(current) == top() && !yielded) {
                return Some(current);
            }
            put_back(current);
        }
        let first = ready.first(Kind::Thread)?;
        ready.remove(Job::Thread(first));
        Some(first)
    }
}

/// Decides what this core does, and makes the best thread its current one.
#[inline(always)]
pub fn next(k: &impl Scheduling) -> Next {
    if !IS_MCS {
        return decide(k);
    }
    if let Some(context) = accounting::settle(k) {
        return Next::Overrun(context);
    }
    // With no new settling, so that each job that is held back pays for the whole of its round.
    let mut next = decide(k);
    while next == Next::Retry && preemption::point(k, preemption::Work::SKIP).is_ok() {
        next = decide(k);
    }
    match next {
        Next::Run(job) => accounting::start(k, Some(job)),
        Next::Idle => accounting::start(k, None),
        _ => {}
    }
    if let Next::Run(Job::Thread(thread)) = next {
        binding::end_yield(k, thread);
    }
    next
}

#[inline(always)]
fn decide(k: &impl Scheduling) -> Next {
    let own = k.scheduler();
    if own.has_new_code.get() {
        own.has_new_code.set(false);
        cpu::sync_instructions();
    }
    own.reschedule.set(false);
    let thread = own.choose();
    if IS_MCS && let Some(next) = thread.and_then(|thread| accounting::throttle(k, thread)) {
        return next;
    }
    match thread {
        Some(thread) => switch::switch_to(k, thread),
        None => unload_thread(k),
    }
    if own.ready.has(Kind::Worker)
        && let Some(next) = worker::take_turn(k, thread)
    {
        return next;
    }
    match thread {
        // Loading an attached thread can find that another one has a vector pending.
        Some(_) if own.reschedule.get() => Next::Retry,
        Some(thread) => Next::Run(Job::Thread(thread)),
        None => Next::Idle,
    }
}

/// Blocks the current thread.
#[inline]
pub fn block(k: &impl Scheduling, thread: Ref<Thread>, state: State) {
    thread.state.set(state);
    k.scheduler().request_reschedule();
}

/// Makes a blocked thread runnable. It goes to the front of its priority, except that it waits
/// behind everyone if the thread that woke it has that priority too and goes on running.
#[inline]
pub fn wake(k: &impl Scheduling, thread: Ref<Thread>) {
    if IS_MCS {
        accounting::note_unblocked(k, thread);
    }
    make_ready(k, thread);
}

#[inline(always)]
fn make_ready(k: &impl Scheduling, thread: Ref<Thread>) {
    let own = k.scheduler();
    thread.state.set(State::Runnable);
    if thread.core() != k.index() {
        return enqueue(k, thread);
    }
    own.request_reschedule();
    // An interrupt can wake a thread that has blocked and is not off its core yet.
    if own.current.get() != Some(thread)
        && let Some(earlier) = own.woken.replace(Some(thread))
    {
        enqueue(k, earlier);
    }
}

/// Sends the current thread to the back of its priority.
#[inline]
pub fn end_turn(k: &impl Scheduling) {
    let own = k.scheduler();
    own.yielded.set(true);
    own.workers_turn.set(own.ready.has(Kind::Worker));
    own.request_reschedule();
}

/// Puts a runnable thread at the front of its priority.
#[inline(never)]
fn enqueue(k: &impl Scheduling, thread: Ref<Thread>) {
    let core = thread.core();
    k.scheduler_at(core).ready.push_front(Job::Thread(thread));
    notify(k, core);
}

/// Makes a core look at its longer queues, if that could change what it does.
fn notify(k: &impl Scheduling, core: usize) {
    let scheduler = k.scheduler_at(core);
    let (running, best) = (
        Rank::of_optional(scheduler.current.get()),
        scheduler.ready.best(),
    );
    let needs_tick = !scheduler.timer.is_ticking() && k.options().tick;
    let matters = best > running
        || (best == running && (needs_tick || scheduler.workers_turn.get()))
        || k.files_at(core).may_wait_unseen();
    if matters {
        request_reschedule_on(k, core);
    }
}

/// Makes a core ask for [`next`].
#[inline(always)]
fn request_reschedule_on(k: &impl Scheduling, core: usize) {
    let scheduler = k.scheduler_at(core);
    if scheduler.reschedule.replace(true) || core == k.index() {
        return;
    }
    // Otherwise the core is on its way to the lock already.
    if scheduler.idle.get() || k.core_at(core).status.in_user_mode() {
        smp::interrupt_after_unlock(k, core);
    }
}
