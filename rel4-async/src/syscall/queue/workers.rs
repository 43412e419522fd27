//! Further workers of one thread, each with a queue of its own, for the program's maps and unmaps.
//!
//! Requests are outstanding either in the thread's own queue or in those of its workers, never in
//! both, so that every other request keeps its order. While they are *spread* over the workers, the
//! thread's queue counts as over full. So the paths that a thread without workers takes need no test for them.

use super::{Action, Invocation, Queue};
use alloc::boxed::Box;
use core::any::Any;
use core::cell::{Cell, OnceCell};
use rel4_sys::MAX_CORES;
use rel4_sys::label::Label;

/// The most workers that a thread can add.
pub const MAX_WORKERS: usize = MAX_CORES - 1;
/// The value of `Queue::outstanding` while requests are spread.
const SPREAD: usize = usize::MAX;
/// So many neighbouring slots go to one worker, so that two seldom write to one cache line.
const SLOTS_TOGETHER: usize = 16;

/// How a queue's buffer is named to the kernel, if it is not the thread's own.
#[derive(Clone, Copy)]
pub struct Owner {
    /// The stopped thread that has the buffer.
    pub tcb: usize,
    /// What signals the using thread's vector for answers.
    pub notification: usize,
}

pub(super) type Workers = [OnceCell<Box<Worker>>; MAX_WORKERS];

pub(super) struct Worker {
    queue: Queue,
    resources: Cell<Option<Box<dyn Any>>>,
}

impl Queue {
    /// Adds a worker, while there are fewer than [`MAX_WORKERS`]. `resources` are dropped when the
    /// thread's runtime stops.
    pub fn add_worker(&self, mut queue: Self, owner: Owner, resources: Box<dyn Any>) {
        // A frame's worker depends on their number.
        self.settle();
        let place = &self.workers[self.worker_count()];
        queue.owner = Some(owner);
        queue.policy.set(self.policy());
        let resources = Some(resources).into();
        place.get_or_init(|| Box::new(Worker { queue, resources }));
        self.worker_count.update(|count| count + 1);
    }

    #[inline(always)]
    pub fn worker_count(&self) -> usize {
        self.worker_count.get()
    }

    /// Like [`push`](Self::push), but a map or an unmap goes to its frame's worker, if there are any.
    #[inline(always)]
    pub(in crate::syscall) fn push_any_order<const CAPS: usize, const WORDS: usize>(
        &self,
        invocation: &Invocation<CAPS, WORDS>,
        action: Action,
    ) {
        let queue = match (invocation.label, self.worker_count()) {
            (Label::PageMap | Label::PageUnmap, 1..) => self.worker_with_room(invocation.cptr),
            _ => self,
        };
        queue.push(invocation, action);
    }

    #[inline(never)]
    fn worker_with_room(&self, frame: usize) -> &Self {
        let worker = &self.workers[frame / SLOTS_TOGETHER % self.worker_count()];
        let queue = &worker.get().expect("it was counted").queue;
        // Completions may use the thread's own queue, so that is emptied last.
        if queue.outstanding.get() == Self::CAPACITY {
            queue.settle();
        }
        if !self.is_spread() {
            self.settle();
            self.outstanding.set(SPREAD);
        }
        queue
    }

    #[inline(always)]
    pub(super) fn is_spread(&self) -> bool {
        self.outstanding.get() == SPREAD
    }

    pub(super) fn worker_queues(&self) -> impl Iterator<Item = &Self> {
        (self.workers.iter().map_while(OnceCell::get)).map(|worker| &worker.queue)
    }

    /// Those of the workers' queues that have requests outstanding.
    pub(super) fn busy_workers(&self) -> impl Iterator<Item = &Self> {
        self.worker_queues().filter(|queue| !queue.is_empty())
    }

    /// Visits the busy workers, and then gives the thread's own queue back if none is left.
    #[cold]
    #[inline(never)]
    pub(super) fn for_busy_workers(&self, visit: impl Fn(&Self)) {
        self.busy_workers().for_each(visit);
        if self.is_spread() && self.busy_workers().next().is_none() {
            self.outstanding.set(0);
        }
    }

    /// Frees the workers' kernel objects and buffers. Their queues are empty, and are not used again.
    pub(super) fn remove_workers(&self) {
        self.worker_count.set(0);
        for worker in self.workers.iter().map_while(OnceCell::get) {
            drop(worker.resources.take());
        }
    }
}
