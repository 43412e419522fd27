//! A run of page maps and unmaps at the head of a syscall buffer, with the lock only shared.
//!
//! The run writes answers but does not publish them, since its shootdown is still to come. Its worker
//! stays queued, so the batch that follows does. A request that would fail is left to that batch too.
#![allow(unsafe_code)]

use super::batch::write_answer;
use crate::arch::cpu;
use crate::invoke::{self, Invocation, PAGE_MAP, PAGE_UNMAP};
use crate::ipc::fastpath::require;
use crate::kernel::Kernel;
use crate::object::reference::Ref;
use crate::object::thread::{Rings, Thread};
use crate::scheduler::{Scheduling, worker};
use crate::smp::{Guard, Shared, Smp, Stop};
use crate::vspace::SharedTables;
use rel4_sys::extension::Counter;
use rel4_sys::extension::ring::Word;
use rel4_sys::extension::syscall_buffer::{answer, request};
use rel4_sys::message::MessageInfo;

/// A shorter run does not repay letting go of the lock and taking it again.
const SHORTEST_RUN: usize = 16;
/// The requests between two looks for an interrupt.
const INTERRUPT_INTERVAL: usize = 64;

/// Looks for new requests, and says whether they start with a run that is worth [`run`].
#[inline]
pub fn has_run(k: &Kernel, owner: Ref<Thread>) -> bool {
    let looks = |rings: &Rings| rings.requests.refresh().is_ok() && starts_with_run(rings);
    k.may_share() && owner.buffer.with_rings(looks) == Some(true)
}

fn starts_with_run(rings: &Rings) -> bool {
    let label = |entry: &[Word; request::SIZE]| MessageInfo(entry[request::INFO].get()).label();
    rings.requests.backlog() >= SHORTEST_RUN
        && matches!(
            rings.requests.peek().map(label),
            Some(PAGE_MAP | PAGE_UNMAP)
        )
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
        if !(has_paused && owner.and_then(|it| it.buffer.with_rings(starts_with_run)) == Some(true))
        {
            return (guard, owner);
        }
    }
}

fn answer_some(shared: &Shared<Kernel>) -> Stop {
    // SAFETY: this changes its own core's counters, and the rings of the worker that is queued on its
    // core. Of the owner it reads the state, which no sharer changes while the worker is queued, and the
    // CSpace's root. `map_or_unmap` keeps to the rules for slots and page tables.
    let k = unsafe { shared.state() };
    let may_go_on =
        |owner: &Ref<Thread>| !owner.is_worker_held() && !k.scheduler().must_reschedule();
    let Some(owner) = k.scheduler().sharing_worker().filter(may_go_on) else {
        return Stop::Done;
    };
    let tables = SharedTables::new(k);
    let answer = |rings: &Rings| {
        let first = rings.requests.popped();
        let stop = loop {
            let Some(entry) = rings.requests.peek() else {
                break Stop::Done;
            };
            let token = entry[request::TOKEN].get();
            if map_or_unmap(&tables, owner, entry).is_none() {
                break Stop::Done;
            }
            write_answer(rings, token, 0, []);
            rings.requests.pop();
            if rings.requests.popped().is_multiple_of(INTERRUPT_INTERVAL) && cpu::pending().any() {
                break Stop::Done;
            }
            if shared.is_wanted() {
                break Stop::Paused;
            }
        };
        let answered = rings.requests.popped().wrapping_sub(first);
        k.count(Counter::ParallelRequests, answered);
        stop
    };
    owner.buffer.with_rings(answer).unwrap_or(Stop::Done)
}

/// Hands a map or an unmap to the decoder that a trap uses. Unless that succeeds, nothing has changed.
#[inline(always)]
fn map_or_unmap(
    tables: &SharedTables<'_>,
    caller: Ref<Thread>,
    entry: &[Word; request::SIZE],
) -> Option<()> {
    const MAP: MessageInfo = MessageInfo::new(PAGE_MAP, 1, 3);
    const UNMAP: MessageInfo = MessageInfo::new(PAGE_UNMAP, 0, 0);
    let info = MessageInfo(entry[request::INFO].get());
    let slot = caller.find_in_root(entry[request::CPTR].get())?;
    let _locked = slot.try_lock_frame()?;
    let invocation = |label, words, caps| Invocation {
        caller,
        slot,
        label,
        words,
        caps,
        reply_room: answer::MAX_WORDS,
    };
    if info == UNMAP {
        return invoke::invoke_frame(tables, &invocation(PAGE_UNMAP, &[], &[]))
            .ok()
            .map(drop);
    }
    require(info == MAP)?;
    let words: [usize; MAP.length()] =
        core::array::from_fn(|index| entry[request::WORDS + index].get());
    let caps = [caller.find_in_root(entry[request::CAPS].get())?];
    require(!caps[0].holds_frame())?;
    invoke::invoke_frame(tables, &invocation(PAGE_MAP, &words, &caps))
        .ok()
        .map(drop)
}
