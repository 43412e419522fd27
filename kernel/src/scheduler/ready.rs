//! What is ready to run on a core, by priority.

use crate::object::queue::{AS_THREAD, AS_WORKER, Queue};
use crate::object::reference::Ref;
use crate::object::thread::Thread;
use core::cell::Cell;

const PRIORITIES: usize = 1 << u8::BITS;
const GROUP: usize = u64::BITS as usize;

/// Something that a core spends time on, and the thread on whose account.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Thread(Ref<Thread>),
    /// The worker of this thread's syscall buffer.
    Worker(Ref<Thread>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Thread,
    Worker,
}

impl Job {
    /// The thread whose priority the job has.
    #[inline(always)]
    pub fn owner(self) -> Ref<Thread> {
        let (Self::Thread(owner) | Self::Worker(owner)) = self;
        owner
    }

    #[inline(always)]
    fn kind(self) -> Kind {
        match self {
            Self::Thread(_) => Kind::Thread,
            Self::Worker(_) => Kind::Worker,
        }
    }

    #[inline(always)]
    fn priority(self) -> usize {
        self.owner().priority.get().into()
    }
}

/// A priority or none, as one number that orders none below the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(u16);

impl Rank {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(thread: Ref<Thread>) -> Self {
        Self(u16::from(thread.priority.get()) + 1)
    }

    #[inline]
    pub fn of_optional(thread: Option<Ref<Thread>>) -> Self {
        thread.map_or(Self::NONE, Self::of)
    }
}

/// A queue for each kind of job and each priority. The kinds are apart because a worker on another
/// core than its owner's gives way to a thread of any priority.
///
/// An owner's priority must not change while one of its jobs is in here.
#[repr(C)]
pub struct Ready {
    top: [Cell<Rank>; 2],
    occupied: [[Cell<u64>; PRIORITIES / GROUP]; 2],
    threads: [Queue<Thread, AS_THREAD>; PRIORITIES],
    workers: [Queue<Thread, AS_WORKER>; PRIORITIES],
}

impl Ready {
    pub const fn new() -> Self {
        Self {
            top: [const { Cell::new(Rank::NONE) }; _],
            occupied: [const { [const { Cell::new(0) }; _] }; _],
            threads: [const { Queue::new() }; _],
            workers: [const { Queue::new() }; _],
        }
    }

    /// The highest priority of this kind.
    #[inline(always)]
    pub fn top(&self, kind: Kind) -> Rank {
        self.top[kind as usize].get()
    }

    /// The highest priority of any job.
    #[inline(always)]
    pub fn best(&self) -> Rank {
        self.top(Kind::Thread).max(self.top(Kind::Worker))
    }

    #[inline(always)]
    pub fn has(&self, kind: Kind) -> bool {
        self.top(kind) != Rank::NONE
    }

    /// The owner of the job of this kind whose turn is next.
    #[inline(always)]
    pub fn first(&self, kind: Kind) -> Option<Ref<Thread>> {
        let priority = self.top(kind).0.checked_sub(1)?;
        self.first_at(kind, usize::from(priority as u8))
    }

    /// The owners of every job of this kind, in the order of their turns.
    pub fn iter(&self, kind: Kind) -> impl Iterator<Item = Ref<Thread>> {
        (0..PRIORITIES).rev().flat_map(move |priority| {
            core::iter::successors(self.first_at(kind, priority), move |&owner| match kind {
                Kind::Thread => self.threads[priority].after(owner),
                Kind::Worker => self.workers[priority].after(owner),
            })
        })
    }

    #[inline(always)]
    pub fn push_front(&self, job: Job) {
        let priority = self.occupy(job);
        match job {
            Job::Thread(thread) => self.threads[priority].push_front(thread),
            Job::Worker(owner) => self.workers[priority].push_front(owner),
        }
    }

    #[inline(always)]
    pub fn push_back(&self, job: Job) {
        let priority = self.occupy(job);
        match job {
            Job::Thread(thread) => self.threads[priority].push_back(thread),
            Job::Worker(owner) => self.workers[priority].push_back(owner),
        }
    }

    #[inline(always)]
    pub fn remove(&self, job: Job) {
        let (kind, priority) = (job.kind(), job.priority());
        match job {
            Job::Thread(thread) => self.threads[priority].remove(thread),
            Job::Worker(owner) => self.workers[priority].remove(owner),
        }
        if self.first_at(kind, priority).is_none() {
            let occupied = &self.occupied[kind as usize];
            occupied[priority / GROUP].update(|bits| bits & !(1 << (priority % GROUP)));
            self.top[kind as usize].set(highest(occupied));
        }
    }

    #[inline(always)]
    fn first_at(&self, kind: Kind, priority: usize) -> Option<Ref<Thread>> {
        match kind {
            Kind::Thread => self.threads[priority].first(),
            Kind::Worker => self.workers[priority].first(),
        }
    }

    /// Marks the job's queue as in use, and returns its priority.
    #[inline(always)]
    fn occupy(&self, job: Job) -> usize {
        let (kind, priority) = (job.kind() as usize, job.priority());
        self.occupied[kind][priority / GROUP].update(|bits| bits | 1 << (priority % GROUP));
        self.top[kind].update(|top| top.max(Rank(priority as u16 + 1)));
        priority
    }
}

#[inline]
fn highest(occupied: &[Cell<u64>; PRIORITIES / GROUP]) -> Rank {
    let mut groups = occupied.iter().enumerate().rev();
    let top = groups
        .find_map(|(group, bits)| Some(group * GROUP + bits.get().checked_ilog2()? as usize + 1));
    Rank(top.unwrap_or(0) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::reference::leak;
    use proptest::prelude::*;
    use std::cmp::Reverse;

    const PRIORITIES: [u8; 10] = [0, 0, 1, 63, 63, 63, 64, 200, 255, 255];

    proptest! {
        #[test]
        fn turns_come_as_in_a_stably_sorted_list(
            steps in prop::collection::vec((0..PRIORITIES.len(), any::<bool>()), 0..100),
        ) {
            let threads = PRIORITIES.map(|priority| {
                let thread = leak::<Thread>();
                thread.priority.set(priority);
                thread
            });
            let (ready, mut model) = (Ready::new(), Vec::new());
            for (index, to_front) in steps {
                let thread = threads[index];
                if model.contains(&thread) {
                    ready.remove(Job::Thread(thread));
                    model.retain(|&other| other != thread);
                } else if to_front {
                    ready.push_front(Job::Thread(thread));
                    model.insert(0, thread);
                } else {
                    ready.push_back(Job::Thread(thread));
                    model.push(thread);
                }
                model.sort_by_key(|thread| Reverse(thread.priority.get()));
                prop_assert_eq!(&ready.iter(Kind::Thread).collect::<Vec<_>>(), &model);
                prop_assert_eq!(ready.first(Kind::Thread), model.first().copied());
                prop_assert_eq!(ready.top(Kind::Thread), Rank::of_optional(ready.first(Kind::Thread)));
            }
        }
    }
}
