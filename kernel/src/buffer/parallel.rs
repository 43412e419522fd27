//! A run of page maps and unmaps at the head of a syscall buffer, with the lock only shared.
//!
//! The run writes answers but does not publish them, since its shootdown is still to come. Its worker
//! stays queued, so the batch that follows does. A request that would fail is left to that batch too.
#![allow(unsafe_code)]

use super::frames;
use crate::arch::cpu;
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::{Rings, Thread};
use crate::scheduler::{Scheduling, worker};
use crate::smp::{Guard, Shared, Smp, Stop};
use crate::vspace::SharedTables;
use core::ops::ControlFlow;
use rel4_sys::extension::Counter;

/// A shorter run does not repay letting go of the lock and taking it again.
const SHORTEST_RUN: usize = 16;
/// The requests between two looks for an interrupt.
const INTERRUPT_INTERVAL: usize = 64;

/// Looks for new requests, and says whether they start with a run that is worth [`run`].
#[inline]
pub fn has_run(k: &Kernel, owner: Ref<Thread>) -> bool {
    let looks = |rings: &Rings| rings.requests.refresh().is_ok() && starts_with_run(owner, rings);
    k.may_share() && owner.buffer.with_rings(looks) == Some(true)
}

fn starts_with_run(owner: Ref<Thread>, rings: &Rings) -> bool {
    rings.requests.backlog() >= SHORTEST_RUN
        && rings
            .requests
            .peek()
            .is_some_and(|entry| frames::starts_run(owner, entry))
}

/// Queues the worker on this core, and carries out the run. Others may hold the lock meanwhile, so this
/// returns the owner only if its worker is still queued here.
pub fn run(mut guard: Guard<Kernel>, owner: Ref<Thread>) -> (Guard<Kernel>, Option<Ref<Thread>>) {
    worker::unqueue(&*guard, owner);
    owner.buffer.with_rings(|rings| rings.requests.go_online());
    worker::queue_for_sharing(&*guard, owner);
    loop {
        let mut has_paused = false;
        guard = guard.shared(|shared| {
            let stop = answer_some(shared);
            has_paused = stop == Stop::Paused;
            stop
        });
        // A long holder has outlasted the pause. The rest is worth another try, as each answers a request.
        let owner = guard.scheduler().sharing_worker();
        if !(has_paused
            && owner.and_then(|it| it.buffer.with_rings(|rings| starts_with_run(it, rings)))
                == Some(true))
        {
            return (guard, owner);
        }
    }
}

fn answer_some(shared: &Shared<Kernel>) -> Stop {
    // SAFETY: this changes its own core's counters, and the rings of the worker that is queued on its
    // core. Of the owner it reads the state, which no sharer changes while the worker is queued, and the
    // CSpace's root. With `SharedTables`, `answer_run` keeps to the rules for slots and page tables.
    let k = unsafe { shared.state() };
    let may_go_on =
        |owner: &Ref<Thread>| !owner.is_worker_held() && !k.scheduler().must_reschedule();
    let Some(owner) = k.scheduler().sharing_worker().filter(may_go_on) else {
        return Stop::Done;
    };
    let tables = SharedTables::new(k);
    let answer = |rings: &Rings| {
        let popped = || rings.requests.popped();
        let (first, must_stop) = (popped(), || {
            if popped().is_multiple_of(INTERRUPT_INTERVAL) && cpu::pending().any() {
                ControlFlow::Break(Stop::Done)
            } else if shared.is_wanted() {
                ControlFlow::Break(Stop::Paused)
            } else {
                ControlFlow::Continue(())
            }
        });
        let stop = frames::answer_run(&tables, owner, rings, must_stop).break_value();
        k.count(Counter::ParallelRequests, popped().wrapping_sub(first));
        stop
    };
    (owner.buffer.with_rings(answer).flatten()).unwrap_or(Stop::Done)
}
