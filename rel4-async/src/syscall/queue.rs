//! A thread's end of its syscall buffer.
//!
//! A request is *queued* by `push`, *published* when the executor runs out of tasks or patience,
//! *answered* by the kernel, and *completed* by `reap`. The kernel answers in order, so what to do
//! with each answer is kept at its request's position, and no request needs an allocation.
#![allow(unsafe_code)]

use super::{Batch, Invocation, Policy, direct};
use crate::memory::Release;
use crate::runtime;
use alloc::boxed::Box;
use core::cell::Cell;
use core::fmt;
use rel4_sys::error::KernelError;
use rel4_sys::extension::SleepFlags;
use rel4_sys::message::{MAX_CAPS, MessageInfo};
use rel4_sys::ring::{Consumer, Producer};
use rel4_sys::syscall_buffer::{Layout, MAX_CAPACITY, answer, request};

/// While tasks are ready, requests wait at most this many turns for company or for the worker.
const PATIENCE: usize = 16;
/// A smaller batch does not repay the wake-up of another core.
const STREAM: usize = 64;
/// After this many lone requests in a row, the next is expected to have no company either.
const SOLITUDE: u8 = 2;

/// What an answer is for.
#[derive(Clone, Copy)]
pub enum Completion {
    /// A pinned batch, which settles the queue before it is dropped.
    Batch(*const Batch),
    Release(Release),
}

pub struct Queue {
    requests: Producer<'static, { request::SIZE }>,
    answers: Consumer<'static, { answer::SIZE }>,
    completions: Box<[Cell<Option<Completion>>; Self::CAPACITY]>,
    /// Requests pushed and not yet completed.
    outstanding: Cell<usize>,
    policy: Cell<Policy>,
    /// Busy turns since the last submission, and how much was queued after the last of them.
    turns_waited: Cell<usize>,
    queued_before: Cell<usize>,
    /// Lone requests in a row, up to `SOLITUDE`.
    lone: Cell<u8>,
    /// Submissions, and the requests in them.
    totals: Cell<(u64, u64)>,
}

impl Queue {
    pub const CAPACITY: usize = MAX_CAPACITY;
    pub const LAYOUT: Layout = Layout::new(Self::CAPACITY);

    /// # Safety
    /// `buffer` is the calling thread's unused syscall buffer, and outlives the queue.
    pub unsafe fn new(buffer: *mut u8) -> Self {
        // SAFETY: the caller vouches for the memory.
        let (requests, answers) = unsafe { Self::LAYOUT.rings(buffer) };
        let completions = Box::from_iter((0..Self::CAPACITY).map(|_| Cell::new(None)));
        Self {
            requests: requests.producer(),
            answers: answers.consumer(),
            completions: completions.try_into().unwrap_or_else(|_| unreachable!()),
            outstanding: Cell::new(0),
            policy: Cell::default(),
            turns_waited: Cell::new(0),
            queued_before: Cell::new(0),
            lone: Cell::new(0),
            totals: Cell::default(),
        }
    }

    #[inline]
    pub fn policy(&self) -> Policy {
        self.policy.get()
    }

    pub fn set_policy(&self, policy: Policy) {
        self.policy.set(policy);
        self.lone.set(0);
    }

    /// How many submissions there were, and how many requests they held.
    pub fn totals(&self) -> (u64, u64) {
        self.totals.get()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.outstanding.get() == 0
    }

    #[inline(always)]
    pub fn push<const CAPS: usize, const WORDS: usize>(
        &self,
        invocation: &Invocation<CAPS, WORDS>,
        completion: Completion,
    ) {
        const { assert!(CAPS <= MAX_CAPS && WORDS <= request::MAX_WORDS) };
        // Everyone behind would wait for the kernel anyway, so the one who finds it full makes room.
        if self.outstanding.get() == Self::CAPACITY {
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
        self.completions[position % Self::CAPACITY].set(Some(completion));
    }

    /// Whether a request should skip the ring, because none has had company lately. The next one
    /// does not, unless [`resume_solitude`](Self::resume_solitude) comes between them.
    #[inline]
    pub fn take_solitude(&self) -> bool {
        let is_alone = self.lone.get() == SOLITUDE
            && self.is_empty()
            && !runtime::current().executor.has_work();
        if is_alone {
            self.lone.set(0);
            self.count(1);
        }
        is_alone
    }

    /// The task that skipped the ring has suspended once. If it queued nothing, it was right to.
    #[inline]
    pub fn resume_solitude(&self) {
        if self.is_empty() && self.policy() == Policy::Adaptive {
            self.lone.set(SOLITUDE);
        }
    }

    /// Moves outstanding requests along after a turn of the executor, which is `busy` if tasks are
    /// still ready.
    #[inline]
    pub fn advance(&self, busy: bool) {
        let queued = self.requests.unpublished();
        if busy {
            self.advance_while_busy(queued);
        } else if queued == 1 && self.outstanding.get() == 1 && self.policy() == Policy::Adaptive {
            self.trap_for_lone_request();
        } else if queued != 0 {
            self.submit(self.policy() == Policy::IdleCore);
        }
    }

    fn advance_while_busy(&self, queued: usize) {
        let grew = self.queued_before.replace(queued) < queued;
        let patient = self.turns_waited.replace(self.turns_waited.get() + 1) < PATIENCE;
        if queued != 0 && !(grew && patient) {
            self.submit(match self.policy() {
                Policy::Adaptive => queued >= STREAM && crate::boot::machine().cores > 1,
                policy => policy == Policy::IdleCore,
            });
        } else if !patient {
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
            runtime::current().receiver.submit(SleepFlags::OFFLOAD);
        } else {
            self.settle();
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
        self.lone.update(|lone| SOLITUDE.min(lone + 1));
        self.requests.retract();
        let position = self.requests.pushed();
        let entry = self.requests.entry(position);
        self.count(1);
        let info = MessageInfo(entry[request::INFO].get());
        let caps: [usize; MAX_CAPS] =
            core::array::from_fn(|index| entry[request::CAPS + index].get());
        let words: [usize; request::MAX_WORDS] =
            core::array::from_fn(|index| entry[request::WORDS + index].get());
        if info.label() == rel4_sys::label::Label::ConsoleWrite as usize {
            crate::console::write_request(&words);
            return self.complete(position, Ok(0));
        }
        self.complete(
            position,
            direct::invoke(entry[request::CPTR].get(), info, &caps, &words),
        );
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
        self.publish();
        if self.answers.refresh() != Ok(self.outstanding.get()) {
            runtime::current().receiver.submit(SleepFlags::RUN);
        }
    }

    /// Has every request answered, and runs the releases. It wakes nobody, so the heap may call it.
    pub fn reclaim(&self) {
        if self.is_empty() {
            return;
        }
        self.drain();
        for completion in self.completions.iter() {
            if let Some(Completion::Release(release)) = completion.get() {
                completion.set(Some(Completion::Release(release.run_without_heap())));
            }
        }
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
        self.answers
            .refresh()
            .expect("the syscall buffer is intact");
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

    #[inline(always)]
    fn complete(&self, position: usize, outcome: Result<usize, KernelError>) {
        self.outstanding.set(self.outstanding.get() - 1);
        match self.completions[position % Self::CAPACITY].take() {
            // SAFETY: the batch is pinned, and its `Drop` waits for this completion.
            Some(Completion::Batch(batch)) => unsafe { &*batch }.complete(outcome),
            Some(Completion::Release(release)) => release.run(),
            None => unreachable!("the kernel answered a request twice"),
        }
    }

    #[inline]
    pub fn has_answers(&self) -> bool {
        self.answers.has_entries()
    }

    /// Asks the worker for a doorbell, and returns what the sleep call must do with the requests.
    /// `None` if there are answers already.
    pub fn prepare_sleep(&self) -> Option<SleepFlags> {
        self.answers.go_offline().then_some(match self.policy() {
            Policy::IdleCore => SleepFlags::OFFLOAD,
            _ => SleepFlags::RUN,
        })
    }

    /// Tells the worker that no doorbell is needed.
    pub fn end_sleep(&self) {
        self.answers.go_online();
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requests = &self.requests;
        write!(
            f,
            "syscall ring: {} outstanding, {} unpublished, answers waiting: {}, worker online: {}",
            self.outstanding.get(),
            requests.unpublished(),
            self.has_answers(),
            requests.peer_online(),
        )
    }
}
