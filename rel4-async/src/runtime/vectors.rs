//! What each of a thread's user-interrupt vectors is for, and the tasks that wait on them.

use crate::{Error, Resource, Result};
use core::cell::Cell;
use core::future::poll_fn;
use core::task::{Poll, Waker};
use rel4_sys::extension::MAX_VECTOR;
use uintr_rt::Vector;

/// Another thread has woken a task.
pub const WAKE: Vector = Vector::new(1);
/// The kernel has answered syscalls.
pub const ANSWERS: Vector = Vector::new(2);
/// The broker has news.
pub const BROKER: Vector = Vector::new(3);
/// The run's time is up.
pub const STALL: Vector = Vector::new(4);
/// Channels share the vectors from here to `FIRST_CLAIMABLE`.
const FIRST_CHANNEL: usize = 5;
/// The rest go to interrupts and notifications, one each.
const FIRST_CLAIMABLE: usize = 32;

const CLAIMABLE: usize = usize::MAX << FIRST_CLAIMABLE;
/// The vectors that need more than a look at the rings.
pub const FOR_TASKS: usize = ANSWERS.bit() | BROKER.bit() | STALL.bit() | CLAIMABLE;

/// The vector that both ends of a channel use.
pub fn of_channel(id: u64) -> Vector {
    Vector::new(FIRST_CHANNEL + id as usize % (FIRST_CLAIMABLE - FIRST_CHANNEL))
}

pub struct Vectors {
    rung: Cell<usize>,
    claimed: Cell<usize>,
    wakers: [Cell<Option<Waker>>; MAX_VECTOR + 1],
}

impl Vectors {
    pub fn new() -> Self {
        Self {
            rung: Cell::new(0),
            claimed: Cell::new(0),
            wakers: [const { Cell::new(None) }; _],
        }
    }

    pub fn raise(&self, vectors: usize) {
        let mut vectors = vectors & FOR_TASKS;
        self.rung.set(self.rung.get() | vectors);
        while vectors != 0 {
            self.wakers[vectors.trailing_zeros() as usize]
                .take()
                .into_iter()
                .for_each(Waker::wake);
            vectors &= vectors - 1;
        }
    }

    /// Whether the vector has been rung, which this forgets.
    pub fn take(&self, vector: Vector) -> bool {
        self.rung.replace(self.rung.get() & !vector.bit()) & vector.bit() != 0
    }

    /// Waits until the vector has been rung since the last wait ended. One task at a time may wait.
    pub fn rung(&self, vector: Vector, label: &'static &'static str) -> impl Future<Output = ()> {
        poll_fn(move |task| {
            if self.take(vector) {
                return Poll::Ready(());
            }
            super::note_wait(label);
            self.wakers[vector.number()].set(Some(task.waker().clone()));
            Poll::Pending
        })
    }

    pub fn claim(&'static self) -> Result<Claim> {
        let free = CLAIMABLE & !self.claimed.get();
        if free == 0 {
            return Err(Error::OutOf(Resource::Vectors));
        }
        let vector = Vector::new(free.trailing_zeros() as usize);
        self.claimed.set(self.claimed.get() | vector.bit());
        self.take(vector);
        Ok(Claim {
            vectors: self,
            vector,
        })
    }

    #[inline]
    pub fn any_claimed(&self) -> bool {
        self.claimed.get() != 0
    }
}

/// A vector that one interrupt or notification has to itself.
pub struct Claim {
    vectors: &'static Vectors,
    pub vector: Vector,
}

impl Claim {
    pub fn rung(&self, label: &'static &'static str) -> impl Future<Output = ()> {
        self.vectors.rung(self.vector, label)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.vectors
            .claimed
            .set(self.vectors.claimed.get() & !self.vector.bit());
        self.vectors.wakers[self.vector.number()].take();
    }
}
