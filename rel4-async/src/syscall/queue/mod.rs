//! A thread's end of its syscall buffer.
//!
//! A request is *queued* by `push`, *published* when the executor runs out of tasks or has waited long enough,
//! *answered* by the kernel, and *completed* by `reap`. The kernel answers in order, so what to do
//! with each answer is kept at its request's position, and no request needs an allocation.
#![allow(unsafe_code)]

mod workers;

pub use workers::{MAX_WORKERS, Owner};

use super::checked::Pins;
use super::{Batch, Invocation, Policy, Release, console, direct};
use crate::Result;
use crate::base::error::no_heap;
use crate::base::slots::Pinned;
use crate::base::task::executor;
use crate::base::{Local, LocalKey, context, facts};
use crate::reactor::{self, Reactor, Source, vectors};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::Cell;
use core::fmt::Arguments;
use core::ptr::NonNull;
use rel4_executor::{LocalWaker, Priority};
use rel4_sys::error::KernelError;
use rel4_sys::extension::SleepFlags;
use rel4_sys::extension::ring::{Consumer, Producer, Ring};
use rel4_sys::extension::syscall_buffer::{Layout, MAX_CAPACITY, answer, request};
use rel4_sys::label::Label;
use rel4_sys::message::{MAX_CAPS, MessageInfo};
use rel4_sys::trap;
use uintr_rt::Sleep;
use workers::Workers;

/// While tasks are ready, requests wait at most this many turns for more of them, or for the worker.
const MAX_WAIT_TURNS: usize = 16;
/// A smaller batch does not repay the wake-up of another core.
const MIN_OFFLOAD: usize = 64;
/// After this many batches of one request in a row, the next request bypasses the ring.
const BYPASS_AFTER: u8 = 2;
/// The invocations whose time has no bound.
const LONG: [Label; 4] = [
    Label::CNodeRevoke,
    Label::CNodeDelete,
    Label::CNodeCancelBadgedSends,
    Label::UntypedRetype,
];

// SAFETY: the key is used only here, and a queue has cells.
const QUEUE: Local<Queue> = unsafe { Local::new(LocalKey::Queue) };
// SAFETY: the key is used only here, and a queue has cells.
const ACTIVE: Local<Queue> = unsafe { Local::new(LocalKey::ActiveQueue) };

/// What to do with an answer. A batch here is pinned, and its `Drop` takes it out.
#[derive(Default)]
pub(super) enum Action {
    #[default]
    Nothing,
    Complete(NonNull<Batch>, Pinned),
    Unpin(Option<NonNull<Batch>>, Pins),
    Release(Release),
    /// The same for a request that counts in `Queue::starts`.
    Started(Release),
}

/// A queue's table of actions, before its first use.
pub struct Actions(Box<[Cell<Action>; Queue::CAPACITY]>);

// SAFETY: every entry is `Nothing` until a queue takes the table, so it points into no thread.
unsafe impl Send for Actions {}

impl Actions {
    pub fn new() -> Result<Self> {
        let mut actions = Vec::new();
        actions
            .try_reserve_exact(Queue::CAPACITY)
            .map_err(no_heap)?;
        actions.resize_with(Queue::CAPACITY, Cell::default);
        Ok(Self(actions.try_into().unwrap_or_else(|_| unreachable!())))
    }
}

pub struct Queue {
    requests: Producer<'static, { request::SIZE }>,
    answers: Consumer<'static, { answer::SIZE }>,
    actions: Box<[Cell<Action>; Self::CAPACITY]>,
    /// Requests pushed and not yet completed.
    outstanding: Cell<usize>,
    /// Those of them that start an operation or reply through one. Nobody waits for their answers.
    starts: Cell<usize>,
    policy: Cell<Policy>,
    /// Busy turns since the last submission, and how much was queued after the last of them.
    turns_waited: Cell<usize>,
    queued_before: Cell<usize>,
    /// Batches of one request in a row, up to `BYPASS_AFTER`.
    lone: Cell<u8>,
    /// Submissions, and the requests in them.
    totals: Cell<(u64, u64)>,
    /// Only the queue of an added worker has one.
    owner: Option<Owner>,
    worker_count: Cell<usize>,
    workers: Workers,
}

impl Queue {
    pub const CAPACITY: usize = MAX_CAPACITY;
    pub const LAYOUT: Layout = Layout::new(Self::CAPACITY);

    /// # Safety
    /// The rings are those of an unused syscall buffer, the calling thread's or that of a worker that it
    /// adds, and outlive the queue's use.
    pub unsafe fn new(
        requests: Ring<'static, { request::SIZE }>,
        answers: Ring<'static, { answer::SIZE }>,
        actions: Actions,
    ) -> Self {
        Self {
            requests: requests.producer(),
            answers: answers.consumer(),
            actions: actions.0,
            outstanding: Cell::new(0),
            starts: Cell::new(0),
            policy: Cell::default(),
            turns_waited: Cell::new(0),
            queued_before: Cell::new(0),
            lone: Cell::new(0),
            totals: Cell::default(),
            owner: None,
            worker_count: Cell::new(0),
            workers: Workers::default(),
        }
    }

    /// The calling thread's queue. There is none on stock seL4, or without a runtime.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        QUEUE.get()
    }

    /// The same, if the thread's syscalls go through it just now.
    #[inline(always)]
    pub fn active() -> Option<&'static Self> {
        ACTIVE.get()
    }

    /// Call it on the [current](Self::current) queue, when the policy or the blocking mode has changed.
    pub(super) fn update_active(&self) {
        let is_active = !context().blocking.get() && self.policy() != Policy::Trap;
        // SAFETY: `start`'s caller keeps the current queue alive while it is set.
        unsafe { ACTIVE.set(Self::current().filter(|_| is_active)) };
    }

    #[inline]
    pub fn policy(&self) -> Policy {
        self.policy.get()
    }

    pub fn set_policy(&self, policy: Policy) {
        self.policy.set(policy);
        self.lone.set(0);
        (self.worker_queues()).for_each(|queue| queue.policy.set(policy));
        self.update_active();
    }

    /// How many submissions there were, and how many requests they held.
    pub fn totals(&self) -> (u64, u64) {
        let all = self.worker_queues().map(|queue| queue.totals.get());
        all.fold(self.totals.get(), |sum, more| {
            (sum.0 + more.0, sum.1 + more.1)
        })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.outstanding.get() == 0
    }

    #[inline(always)]
    pub(super) fn push<const CAPS: usize, const WORDS: usize>(
        &self,
        invocation: &Invocation<CAPS, WORDS>,
        action: Action,
    ) {
        self.push_with(invocation, || action);
    }

    /// The action is made in place, after any call that would need it in memory.
    #[inline(always)]
    fn push_with<const CAPS: usize, const WORDS: usize>(
        &self,
        invocation: &Invocation<CAPS, WORDS>,
        action: impl FnOnce() -> Action,
    ) {
        const { assert!(CAPS <= MAX_CAPS && WORDS <= request::MAX_WORDS) };
        // Everyone behind would wait for the kernel anyway, so the one who finds it full makes room.
        if self.outstanding.get() >= Self::CAPACITY {
            self.settle();
        }
        self.outstanding.set(self.outstanding.get() + 1);
        let requests = &self.requests;
        let position = requests.pushed();
        let entry = requests.push();
        entry[request::TOKEN].set(position);
        entry[request::CPTR].set(invocation.cptr);
        entry[request::INFO].set(invocation.info().0);
        for (word, cap) in entry[request::CAPS..].iter().zip(invocation.caps) {
            word.set(cap);
        }
        for (word, value) in entry[request::WORDS..].iter().zip(invocation.words) {
            word.set(value);
        }
        // What was there is `Nothing`.
        core::mem::forget(self.action(position).replace(action()));
    }

    #[inline(always)]
    pub(super) fn push_start<const WORDS: usize>(
        &self,
        invocation: &Invocation<0, WORDS>,
        release: impl FnOnce() -> Release,
    ) {
        self.push_with(invocation, || Action::Started(release()));
        self.starts.set(self.starts.get() + 1);
    }

    #[inline(always)]
    fn has_only_starts(&self) -> bool {
        self.starts.get() == self.outstanding.get()
    }

    #[inline(always)]
    fn action(&self, position: usize) -> &Cell<Action> {
        &self.actions[position % Self::CAPACITY]
    }

    fn outstanding_positions(&self) -> impl Iterator<Item = usize> + use<> {
        let pushed = self.requests.pushed();
        (1..=self.outstanding.get()).map(move |back| pushed.wrapping_sub(back))
    }

    /// Whether a request should bypass the ring, because the last ones were alone in it. The next one
    /// does not, unless [`resume_bypass`](Self::resume_bypass) comes between them.
    #[inline]
    pub fn take_bypass(&self) -> bool {
        let is_alone = self.lone.get() == BYPASS_AFTER && self.is_empty() && !executor().has_work();
        if is_alone {
            self.lone.set(0);
            self.count(1);
        }
        is_alone
    }

    /// The task that bypassed the ring has suspended once. If it queued nothing, it was right to.
    #[inline]
    pub fn resume_bypass(&self) {
        if self.is_empty() && self.policy() == Policy::Adaptive {
            self.lone.set(BYPASS_AFTER);
        }
    }

    /// Moves outstanding requests along after a turn of the executor, which is `busy` if tasks are
    /// still ready.
    #[inline(always)]
    fn advance(&self, busy: bool) {
        if !busy && self.has_only_starts() {
            self.leave_to_sleep();
        } else {
            self.advance_awaited(busy);
        }
    }

    #[inline(never)]
    fn advance_awaited(&self, busy: bool) {
        let queued = self.requests.unpublished();
        if self.is_spread() {
            self.for_busy_workers(|queue| queue.advance_awaited(busy));
        } else if busy {
            self.advance_while_busy(queued);
        } else if queued == 1 && self.outstanding.get() == 1 && self.policy() == Policy::Adaptive {
            self.trap_for_lone_request();
        } else if queued != 0 {
            self.submit(self.offloads(queued, false));
        }
    }

    /// Whether a batch is for an idle core. Added workers run beside each other, even while the
    /// thread itself has nothing to do.
    #[inline]
    fn offloads(&self, queued: usize, busy: bool) -> bool {
        match self.policy() {
            Policy::Adaptive if busy || self.owner.is_some() => {
                queued >= MIN_OFFLOAD && facts::machine().cores > 1
            }
            policy => policy == Policy::IdleCore,
        }
    }

    /// Lets the requests run in the Sleep call that is about to come, unless that is slow to.
    #[inline]
    fn leave_to_sleep(&self) {
        if self.requests.unpublished() != 0 {
            self.count(self.requests.unpublished());
            self.requests.publish_quietly();
        }
        if self.turns_waited.replace(self.turns_waited.get() + 1) >= MAX_WAIT_TURNS {
            self.submit(false);
        }
    }

    fn advance_while_busy(&self, queued: usize) {
        let grew = self.queued_before.replace(queued) < queued;
        let may_wait = self.turns_waited.replace(self.turns_waited.get() + 1) < MAX_WAIT_TURNS;
        if queued != 0 && !(grew && may_wait) {
            self.submit(self.offloads(queued, true));
        } else if !may_wait {
            // No core was idle, and this thread may not sleep for a long while.
            self.submit(false);
        }
    }

    fn submit(&self, offload: bool) {
        self.turns_waited.set(0);
        self.queued_before.set(0);
        self.lone.set(0);
        if self.publish() && self.policy() != Policy::OwnCore {
            return;
        }
        if offload {
            self.enter_kernel(SleepFlags::OFFLOAD);
        } else {
            self.settle();
        }
    }

    #[inline]
    fn enter_kernel(&self, flags: SleepFlags) {
        match self.owner {
            None => reactor::current().receiver.submit(flags),
            Some(Owner { tcb, notification }) => {
                let error = trap::run_worker(tcb, flags, notification);
                assert_eq!(error, 0, "a worker's syscall buffer is intact");
            }
        }
    }

    /// Returns whether the worker is online, and so will see the requests by itself.
    fn publish(&self) -> bool {
        let requests = &self.requests;
        if requests.unpublished() != 0 {
            self.count(requests.unpublished());
            // The worker has no doorbell: it is woken by a kernel entry whenever it is offline.
            let _ = requests.publish();
        }
        requests.peer_online()
    }

    #[inline]
    fn count(&self, requests: usize) {
        let (batches, total) = self.totals.get();
        self.totals.set((batches + 1, total + requests as u64));
    }

    #[inline(never)]
    fn trap_for_lone_request(&self) {
        let own = self.owner.and(Self::current()).unwrap_or(self);
        own.lone.update(|lone| BYPASS_AFTER.min(lone + 1));
        self.requests.retract();
        let position = self.requests.pushed();
        let entry = self.requests.entry(position);
        self.count(1);
        let info = MessageInfo(entry[request::INFO].get());
        let caps: [usize; MAX_CAPS] =
            core::array::from_fn(|index| entry[request::CAPS + index].get());
        let words: [usize; request::MAX_WORDS] =
            core::array::from_fn(|index| entry[request::WORDS + index].get());
        if info.label() == Label::ConsoleWrite as usize {
            console::write_request(&words);
            return self.complete(position, Ok(0));
        }
        // SAFETY: this is the invocation that `push` wrote, which the kernel has not seen.
        let outcome = unsafe { direct::invoke(entry[request::CPTR].get(), info, &caps, &words) };
        self.complete(position, outcome);
    }

    /// Has every request answered.
    #[inline]
    pub fn drain(&self) {
        if !self.is_empty() {
            self.run_on_this_core();
        }
    }

    #[inline(never)]
    fn run_on_this_core(&self) {
        if self.is_spread() {
            return self.for_busy_workers(Self::run_on_this_core);
        }
        self.publish();
        // RunWorker returns early when it is preempted. Sleep does not.
        while self.answers.refresh() != Ok(self.outstanding.get()) {
            self.enter_kernel(SleepFlags::RUN);
            if self.owner.is_none() {
                break;
            }
        }
    }

    /// Has every request answered, and lets go of what they hold. It wakes nobody, so the heap may call it.
    #[cold]
    pub fn reclaim(&self) {
        if self.is_spread() {
            return self.for_busy_workers(Self::reclaim);
        }
        self.drain();
        for action in self.outstanding_positions().map(|at| self.action(at)) {
            match action.take() {
                Action::Complete(batch, _) | Action::Unpin(Some(batch), _) => {
                    action.set(Action::Complete(batch, Pinned::default()));
                }
                Action::Release(release) if release.needs_heap => {
                    action.set(Action::Release(release));
                }
                Action::Started(release) => action.set(Action::Started(release)),
                Action::Release(release) => release.run(),
                Action::Unpin(None, _) | Action::Nothing => {}
            }
        }
    }

    /// Forgets a batch that is being dropped. Its requests still happen: now, unless that would mean
    /// waiting for a long one.
    pub(super) fn abandon(&self, batch: &Batch) {
        if self.is_spread() {
            // No completion may come before every queue has forgotten the batch.
            self.for_busy_workers(|queue| _ = queue.forget(batch));
            return self.settle();
        }
        if !self.forget(batch) {
            self.drain();
            self.reap();
        }
    }

    /// Takes a batch out of the actions. Returns whether a long request is outstanding.
    fn forget(&self, batch: &Batch) -> bool {
        let (batch, mut any_long) = (NonNull::from_ref(batch), false);
        for position in self.outstanding_positions() {
            let action = self.action(position);
            action.set(match action.take() {
                Action::Complete(own, pinned) if own == batch => Action::Unpin(None, pinned.into()),
                Action::Unpin(Some(own), pins) if own == batch => Action::Unpin(None, pins),
                other => other,
            });
            let info = MessageInfo(self.requests.entry(position)[request::INFO].get());
            any_long |= LONG.iter().any(|&long| long as usize == info.label());
        }
        any_long
    }

    /// Has every request answered and completed.
    #[inline(never)]
    pub fn settle(&self) {
        // A completion may queue more, by dropping a waker that owns something.
        while !self.is_empty() {
            self.drain();
            self.reap();
        }
    }

    /// Completes the answered requests. A completion may re-enter.
    pub fn reap(&self) {
        if self.is_spread() {
            return self.for_busy_workers(Self::reap);
        }
        self.refresh();
        while let Some(entry) = self.answers.pop() {
            let info = MessageInfo(entry[answer::INFO].get());
            let word = |index: usize| entry[answer::WORDS + index].get();
            let outcome = match info.label() {
                0 => Ok(word(0)),
                _ => Err(direct::decode_error(info, core::array::from_fn(word))),
            };
            self.complete(entry[answer::TOKEN].get(), outcome);
        }
    }

    /// Like [`reap`](Self::reap), for as long as no answer matters.
    #[inline(always)]
    fn reap_starts(&self) {
        self.refresh();
        while self.has_only_starts()
            && let Some(entry) = self.answers.pop()
        {
            self.outstanding.set(self.outstanding.get() - 1);
            match self.action(entry[answer::TOKEN].get()).take() {
                Action::Started(release) => self.complete_start(release),
                _ => unreachable!("only starts are outstanding"),
            }
        }
    }

    #[inline(always)]
    fn refresh(&self) {
        (self.answers.refresh()).expect("the syscall buffer is intact");
    }

    #[inline(always)]
    fn complete_start(&self, release: Release) {
        self.starts.set(self.starts.get() - 1);
        release.run();
    }

    #[inline(always)]
    fn complete(&self, position: usize, outcome: Result<usize, KernelError>) {
        self.outstanding.set(self.outstanding.get() - 1);
        let waker = match self.action(position).take() {
            // SAFETY: the batch is pinned, and its `Drop` would have taken it out of the action.
            Action::Complete(batch, _) => unsafe { batch.as_ref() }.complete(outcome),
            other => self.complete_other(other, outcome),
        };
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    #[inline(never)]
    fn complete_other(
        &self,
        action: Action,
        outcome: Result<usize, KernelError>,
    ) -> Option<LocalWaker> {
        match action {
            // SAFETY: the batch is pinned, and its `Drop` would have taken it out of the action.
            Action::Unpin(Some(batch), _) => return unsafe { batch.as_ref() }.complete(outcome),
            Action::Release(release) => release.run(),
            Action::Started(release) => self.complete_start(release),
            _ => {}
        }
        None
    }
}

impl Source for Queue {
    unsafe fn start(&self, reactor: &Reactor) {
        // SAFETY: the caller's promise is the same.
        unsafe { QUEUE.set(Some(self)) };
        self.update_active();
        reactor.executor.spawn(Priority::HIGHEST, recv_reply());
    }

    fn stop(&self) {
        self.settle();
        self.remove_workers();
        self.settle();
    }

    #[inline(always)]
    fn wants_long_turn(&self) -> bool {
        !self.is_empty()
    }

    #[inline(always)]
    fn is_dormant(&self) -> bool {
        self.is_empty()
    }

    #[inline(always)]
    fn flush(&self, reactor: &Reactor, busy: bool) {
        if !self.is_empty() {
            reactor.request_attention();
            self.advance(busy);
        }
    }

    #[inline(always)]
    fn poll(&self, _: usize) -> usize {
        if !self.has_events() {
            0
        } else if self.has_only_starts() {
            self.turns_waited.set(0);
            self.reap_starts();
            0
        } else {
            vectors::ANSWERS.bit()
        }
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        let has_answers = |queue: &Self| queue.answers.has_entries();
        !self.is_empty()
            && (has_answers(self) || (self.is_spread() && self.busy_workers().any(has_answers)))
    }

    #[inline(always)]
    fn expects_remote(&self) -> bool {
        !self.has_only_starts()
    }

    #[inline(always)]
    fn before_polling(&self) {
        if self.starts.get() != 0 {
            self.drain();
        }
    }

    #[inline(always)]
    fn prepare_sleep(&self, sleep: &mut Sleep) -> bool {
        if self.is_empty() {
            return true;
        }
        // A worker has been woken for all that was published.
        if self.is_spread() {
            return self.busy_workers().all(|queue| queue.answers.go_offline());
        }
        sleep.requests = match self.policy() {
            Policy::IdleCore => SleepFlags::OFFLOAD,
            _ => SleepFlags::RUN,
        };
        self.answers.go_offline()
    }

    #[inline(always)]
    fn end_sleep(&self) {
        if !self.is_empty() {
            self.answers.go_online();
            if self.is_spread() {
                self.for_busy_workers(|queue| queue.answers.go_online());
            }
        }
    }

    fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        if self.is_spread() {
            return self.busy_workers().for_each(|queue| queue.describe(line));
        }
        line(format_args!(
            "syscall ring: {} outstanding, {} unpublished, answers waiting: {}, worker online: {}",
            self.outstanding.get(),
            self.requests.unpublished(),
            self.answers.has_entries(),
            self.requests.peer_online(),
        ));
    }
}

/// Completes the futures of requests that the kernel answered while this thread did other things.
async fn recv_reply() {
    let vectors = &reactor::current().vectors;
    while let Some(queue) = Queue::current() {
        (vectors.wait(vectors::ANSWERS, &"answers from another core")).await;
        queue.reap();
    }
}
