//! Syscall buffers: running the worker, from its owner's Sleep call or in its own turn.

mod answer;
mod batch;
mod frames;
pub mod parallel;

pub use batch::Requests;

use crate::abi::IS_MCS;
use crate::arch::cpu;
use crate::cspace;
use crate::ipc::{self, fastpath::require};
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::{Thread, Worker};
use crate::scheduler::preemption::{Preempted, Step};
use crate::scheduler::{Scheduling, worker};
use crate::smp::{Smp, Status};
use batch::Batch;
use core::sync::atomic::Ordering::Relaxed;
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::ring::Consumer;
use rel4_sys::extension::syscall_buffer::request;

/// How long a worker on an idle core looks for more requests before it goes offline.
const POLL_MICROSECONDS: u64 = 100;

/// Does what a Sleep call asks of the caller's buffer.
#[inline]
pub fn serve_sleeper(k: &Kernel, owner: Ref<Thread>, flags: SleepFlags) -> Step {
    if !owner.buffer.exists() {
        return end_left_operations(k, owner);
    }
    let state = owner.buffer.worker.get();
    let is_remote = matches!(state, Worker::Queued(core) if usize::from(core) != k.index());
    if !flags.contains(SleepFlags::RUN) {
        if is_remote {
            return Ok(());
        }
        let offload = flags.contains(SleepFlags::OFFLOAD);
        let idle = offload.then(|| worker::idle_core(k)).flatten();
        let can_be_put_off = state == Worker::Unqueued && !flags.contains(SleepFlags::WAIT);
        if idle.is_some() || can_be_put_off {
            worker::unqueue(k, owner);
            worker::queue(k, owner, idle.unwrap_or(k.index()));
            return Ok(());
        }
    }
    if !is_remote {
        worker::unqueue(k, owner);
    }
    end_own_batch(k, owner, batch::run(k, owner, Requests::Published))
}

/// Does what a RunWorker call asks of the buffer of a stopped thread. From now on its worker signals
/// `notification`, an address in that thread's CSpace.
pub fn serve_other(k: &Kernel, owner: Ref<Thread>, flags: SleepFlags, notification: usize) {
    owner.buffer.user.set(Some(notification));
    let state = owner.buffer.worker.get();
    let is_remote = matches!(state, Worker::Queued(core) if usize::from(core) != k.index());
    if is_remote && !flags.contains(SleepFlags::RUN) {
        return;
    }
    worker::unqueue(k, owner);
    owner.buffer.worker.set(Worker::Unqueued);
    if let Some(idle) = worker::idle_core(k).filter(|_| !flags.contains(SleepFlags::RUN)) {
        return worker::queue(k, owner, idle);
    }
    wake_owner_after(k, owner, &batch::run(k, owner, Requests::Published));
    if !owner.buffer.go_offline() {
        worker::queue(k, owner, owner.core());
    }
}

#[inline]
fn wake_owner_after(k: &Kernel, owner: Ref<Thread>, batch: &Batch) {
    if !batch.must_wake_owner {
        return;
    }
    match owner.buffer.user.get() {
        None => {
            if let Some(notification) = owner.bound.get() {
                ipc::signal(k, notification, owner.buffer.badge.get());
            }
        }
        Some(cptr) => {
            if let Some((notification, badge)) = owner.find_signal(cptr) {
                ipc::signal(k, notification, badge);
            }
        }
    }
}

/// Goes on with a batch that removed its own buffer, and was preempted while it ended the operations.
#[cold]
fn end_left_operations(k: &Kernel, owner: Ref<Thread>) -> Step {
    match owner.buffer.operations.first() {
        Some(_) => cspace::end_deferred_waits(k),
        None => Ok(()),
    }
}

/// Like [`serve_sleeper`] under `RUN`, if that is no more than [`batch::run_one_reply`].
#[inline(always)]
pub fn serve_one_reply(k: &Kernel, owner: Ref<Thread>) -> Option<Step> {
    require(owner.buffer.worker.get() == Worker::Unqueued)?;
    let batch = batch::run_one_reply(k, owner, owner.buffer.rings.borrow().as_ref()?)?;
    Some(end_own_batch(k, owner, batch))
}

#[inline(always)]
fn end_own_batch(k: &Kernel, owner: Ref<Thread>, batch: Batch) -> Step {
    if batch.has_awaited_answers() {
        owner.buffer.answered.set(true);
    }
    // A worker on another core goes offline by itself.
    if owner.buffer.worker.get() == Worker::Unqueued && !owner.buffer.go_offline() {
        worker::queue(k, owner, owner.core());
    }
    if batch.finished {
        Ok(())
    } else {
        Err(Preempted)
    }
}

/// Runs one batch of a worker whose turn it is. If the core has nothing better to do, returns the
/// means to wait for more requests.
#[inline(never)]
pub fn run_worker(k: &Kernel, owner: Ref<Thread>, requests: Requests) -> Option<Poll> {
    let is_remote = owner.core() != k.index();
    let batch = batch::run(k, owner, requests);
    wake_owner_after(k, owner, &batch);
    // Polling would use up a budget.
    let is_limited = IS_MCS && owner.mcs.has_limit();
    let may_poll =
        is_remote && !is_limited && batch.answered != 0 && !k.scheduler().must_reschedule();
    let requests = owner.buffer.with_rings(|rings| rings.requests.clone())?;
    if may_poll || !owner.buffer.go_offline() {
        worker::queue_online(k, owner, k.index());
    }
    k.core().status.polling.store(may_poll, Relaxed);
    may_poll.then_some(Poll(requests))
}

/// A wait for requests that needs no lock, because it only reads. If the buffer goes meanwhile, it
/// reads stale RAM once.
pub struct Poll(Consumer<'static, { request::SIZE }>);

impl Poll {
    /// Returns when there are requests, an interrupt is pending, or the time is up.
    pub fn wait(self, own: &Status) {
        let end = cpu::now() + cpu::frequency() * POLL_MICROSECONDS / 1_000_000;
        while own.polling.load(Relaxed)
            && !self.0.has_entries()
            && !cpu::pending().any()
            && cpu::now() < end
        {
            core::hint::spin_loop();
        }
    }
}
