//! Where the worker of a syscall buffer runs, and when.
//!
//! A worker has no registers: its core runs it inside the kernel, one batch at a time. On its
//! owner's core it competes at the owner's priority. On another core it stays only while that one
//! has no thread to run. Under MCS it runs on its owner's time, wherever that is.

use super::preemption;
use super::ready::{Kind, Rank};
use super::{Job, Next, Scheduling, accounting, notify, timer};
use crate::abi::IS_MCS;
use crate::object::reference::Ref;
use crate::object::thread::{Thread, Worker};
use core::cmp::Ordering;
use core::sync::atomic::Ordering::Relaxed;

/// Takes this core's first worker out of the queue, if it comes before `thread`, the current one.
#[inline(never)]
pub(super) fn take_turn(k: &impl Scheduling, thread: Option<Ref<Thread>>) -> Option<Next> {
    let own = k.scheduler();
    let owner = own.ready.first(Kind::Worker)?;
    let is_remote = owner.core() != k.index();
    let its_turn = match Rank::of(owner).cmp(&Rank::of_optional(thread)) {
        Ordering::Equal => own.workers_turn.get(),
        order => order.is_gt(),
    };
    if !is_remote && !its_turn {
        return None;
    }
    unqueue(k, owner);
    let release = if IS_MCS {
        accounting::release_time(owner)
    } else {
        Some(0)
    };
    let Some(release) = release.filter(|_| !owner.is_worker_held()) else {
        owner.buffer.worker.set(Worker::Held);
        owner.buffer.with_rings(|rings| rings.requests.step_down());
        return Some(preemption::retry(k));
    };
    if IS_MCS && !accounting::is_due(k, release) {
        owner.buffer.worker.set(Worker::Queued(k.index() as u8));
        timer::set_worker_deadline(k, owner, release);
        return Some(accounting::end_throttling(k, owner));
    }
    if is_remote && thread.is_some() {
        if !owner.buffer.go_offline() {
            place(k, owner);
        }
        return Some(Next::Retry);
    }
    own.workers_turn.set(false);
    Some(Next::Run(Job::Worker(owner)))
}

/// Queues the worker on an idle core, or else on its owner's, ahead of the next tick.
pub(super) fn place(k: &impl Scheduling, owner: Ref<Thread>) {
    let core = idle_core(k).unwrap_or(owner.core());
    k.scheduler_at(core).workers_turn.set(true);
    queue(k, owner, core);
}

/// Lets the requests of a thread that was suspended go on.
pub(super) fn release(k: &impl Scheduling, owner: Ref<Thread>) {
    if owner.buffer.worker.get() == Worker::Held {
        place(k, owner);
    }
}

/// Queues a worker again that was held back, since its owner's time may have changed.
pub(super) fn requeue(k: &impl Scheduling, owner: Ref<Thread>) {
    if owner.buffer.next_refill.time.get().is_some() {
        unqueue(k, owner);
        place(k, owner);
    } else if !owner.is_worker_held() {
        release(k, owner);
    }
}

/// Queues a worker that is not executing, and says so in its flag.
pub fn queue(k: &impl Scheduling, owner: Ref<Thread>, core: usize) {
    owner.buffer.with_rings(|rings| {
        if rings.requests.is_online() {
            rings.requests.step_down();
        }
    });
    queue_online(k, owner, core);
    notify(k, core);
}

/// Queues a worker and leaves its flag alone, for the core that has just run it and will look again.
pub fn queue_online(k: &impl Scheduling, owner: Ref<Thread>, core: usize) {
    k.scheduler_at(core).ready.push_back(Job::Worker(owner));
    owner.buffer.worker.set(Worker::Queued(core as u8));
}

/// Queues a worker on this core, which is about to run it with the lock only shared.
pub fn queue_for_sharing(k: &impl Scheduling, owner: Ref<Thread>) {
    queue_online(k, owner, k.index());
    k.scheduler().sharing_worker.set(Some(owner));
}

/// Takes the worker out of its queue. False if it was in none.
#[inline]
pub fn unqueue(k: &impl Scheduling, owner: Ref<Thread>) -> bool {
    let Worker::Queued(core) = owner.buffer.worker.get() else {
        return false;
    };
    let scheduler = k.scheduler_at(core.into());
    match IS_MCS && owner.buffer.next_refill.time.get().is_some() {
        true => scheduler.timer.waiting_workers.remove(owner),
        false => scheduler.ready.remove(Job::Worker(owner)),
    }
    (scheduler.sharing_worker).update(|sharing| sharing.filter(|&other| other != owner));
    k.core_at(core.into()).status.polling.store(false, Relaxed);
    owner.buffer.worker.set(Worker::Unqueued);
    true
}

/// A core that has nothing to do.
pub fn idle_core(k: &impl Scheduling) -> Option<usize> {
    k.cores().find(|&core| {
        let scheduler = k.scheduler_at(core);
        scheduler.idle.get() && scheduler.ready.best() == Rank::NONE
    })
}
