//! What a core does between threads: taking interrupts, running workers, and idling.
//!
//! The lock is released in the middle of an entry only here and for a run of maps, and no object is held then.

use crate::abi::IS_MCS;
use crate::arch::cpu;
use crate::buffer::{self, Requests, parallel};
use crate::cspace;
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use crate::scheduler::{self, Job, Next, Scheduling, sleep, timer, worker};
use crate::smp::{Guard, Smp, Status};
use crate::trace;
use crate::{ipc, irq};
use rel4_sys::extension::Counter;
use rel4_sys::tool::trace::Kind;

/// Returns the thread that should run, as the current one. Until there is one, runs workers or idles.
#[inline(always)]
pub fn next_thread(mut guard: Guard<Kernel>) -> (Guard<Kernel>, Ref<Thread>) {
    guard.count(Counter::Schedules, 1);
    loop {
        irq::deliver_claimed(&*guard);
        match scheduler::next(&*guard) {
            Next::Run(Job::Thread(thread)) => return (guard, thread),
            other => guard = run_in_kernel(guard, other),
        }
    }
}

#[inline(never)]
fn run_in_kernel(mut guard: Guard<Kernel>, next: Next) -> Guard<Kernel> {
    match next {
        Next::Run(Job::Thread(_)) | Next::Retry => return guard,
        Next::Run(Job::Worker(owner)) => guard = run_worker(guard, owner),
        Next::Overrun(context) => {
            if IS_MCS {
                ipc::overrun::report(&*guard, context);
            }
            return guard;
        }
        Next::Pause => guard.unlocked(|_| ()),
        Next::Idle if guard.scheduler().take_idle_work() => {
            if cspace::finish_deletions(&*guard).is_err() {
                guard.unlocked(|_| ());
            }
        }
        Next::Idle => idle(&mut guard, |_| cpu::wait_for_interrupt()),
    }
    if cpu::pending().any() || guard.core().status.has_claimed() {
        trace::note(&*guard, Kind::Interrupt, trace::now(), None);
        take_interrupts(&guard);
    }
    guard
}

fn run_worker(mut guard: Guard<Kernel>, mut owner: Ref<Thread>) -> Guard<Kernel> {
    let mut requests = Requests::Published;
    if parallel::has_run(&guard, owner) {
        let still_queued;
        (guard, still_queued) = parallel::run(guard, owner);
        match still_queued {
            Some(same) if !same.is_worker_held() => (owner, requests) = (same, Requests::Found),
            _ => return guard,
        }
        worker::unqueue(&*guard, owner);
    }
    match buffer::run_worker(&guard, owner, requests) {
        Some(poll) => idle(&mut guard, |own| poll.wait(own)),
        None => guard.unlocked(|_| ()),
    }
    guard
}

/// Runs `wait` without the lock. It must end when an interrupt is pending.
fn idle(guard: &mut Guard<Kernel>, wait: impl FnOnce(&Status) + Send) {
    trace::note(&**guard, Kind::Idle, trace::now(), None);
    guard.scheduler().set_idle(true);
    guard.unlocked(wait);
    guard.scheduler().set_idle(false);
}

/// Handles every interrupt that is pending, and counts the entry under one cause.
#[inline(never)]
pub fn take_interrupts(k: &Kernel) {
    let pending = cpu::pending();
    let mut cause = Counter::Ipi;
    if pending.timer {
        timer::fired(k);
        cause = Counter::Timer;
    }
    if pending.file {
        sleep::wake_pending(k);
        cause = Counter::GuestFile;
    }
    if irq::deliver_claimed(k) | (pending.controller && irq::claim_and_deliver(k)) {
        cause = Counter::Device;
    }
    k.count(cause, 1);
}

/// Handles only what the controller has sent. Any other interrupt traps again.
#[inline(always)]
pub fn take_external_interrupt(k: &Kernel) {
    // The wait for the lock may have claimed the interrupt already.
    if irq::claim_and_deliver(k) || irq::deliver_claimed(k) {
        k.count(Counter::Device, 1);
    } else {
        k.count(Counter::Ipi, 1);
    }
}
