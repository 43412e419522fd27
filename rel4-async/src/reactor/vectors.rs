//! What each of a thread's user-interrupt vectors is for, and the tasks that wait on them.

use crate::sync::WakerCell;
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use core::cell::Cell;
use core::future::poll_fn;
use core::task::Poll;
use rel4_sys::extension::MAX_VECTOR;
use uintr_rt::Vector;

/// Another thread has woken a task.
pub const WAKE: Vector = Vector::new(1);
/// The kernel has answered syscalls.
pub const ANSWERS: Vector = Vector::new(2);
/// The broker has an answer or an event.
pub const BROKER: Vector = Vector::new(3);
/// The run's time is up.
pub const STALL: Vector = Vector::new(4);
/// A channel that the thread watches has messages.
pub const WATCHED: Vector = Vector::new(5);
/// Parked channels share the vectors from here to `FIRST_CLAIMABLE`.
pub const FIRST_PARKED: usize = 6;
pub const PARKED_COUNT: usize = FIRST_CLAIMABLE - FIRST_PARKED;
/// The rest go to interrupts and notifications, one each.
const FIRST_CLAIMABLE: usize = 32;

const CLAIMABLE: usize = usize::MAX << FIRST_CLAIMABLE;
const _: () = assert!(!CLAIMABLE & !1 == rel4_sys::protocol::broker::SIGNAL_BADGES);
pub const PARKED: usize = usize::MAX << FIRST_PARKED & !CLAIMABLE;
/// The vectors that need more than a look at the rings.
pub const FOR_TASKS: usize = ANSWERS.bit() | BROKER.bit() | STALL.bit() | CLAIMABLE;

/// The vector for either end of this channel while it is parked.
pub fn of_parked_channel(id: u64) -> Vector {
    Vector::new(FIRST_PARKED + id as usize % PARKED_COUNT)
}

pub struct Vectors {
    pending: Cell<usize>,
    claimed: Cell<usize>,
    /// On the heap, so that the loop's state shares a page of the stack with its frames.
    wakers: Box<[WakerCell; MAX_VECTOR + 1]>,
}

impl Vectors {
    pub(super) fn new() -> Self {
        Self {
            pending: Cell::new(0),
            claimed: Cell::new(0),
            wakers: Box::new([const { WakerCell::new() }; _]),
        }
    }

    pub(super) fn raise(&self, vectors: usize) {
        let mut vectors = vectors & FOR_TASKS;
        self.pending.update(|pending| pending | vectors);
        while vectors != 0 {
            self.wakers[vectors.trailing_zeros() as usize].wake();
            vectors &= vectors - 1;
        }
    }

    /// Whether the vector was pending. It is not any more.
    fn take(&self, vector: Vector) -> bool {
        self.pending.replace(self.pending.get() & !vector.bit()) & vector.bit() != 0
    }

    pub(super) fn take_all(&self) -> usize {
        self.pending.take()
    }

    /// Waits until the vector has come since the last wait ended. One task at a time may wait.
    pub fn wait(&self, vector: Vector, label: &'static &'static str) -> impl Future<Output = ()> {
        poll_fn(move |task| {
            if self.take(vector) {
                return Poll::Ready(());
            }
            self.wakers[vector.number()].register(task.waker(), label);
            Poll::Pending
        })
    }

    pub fn claim(&'static self) -> Result<Claim> {
        let free = CLAIMABLE & !self.claimed.get();
        if free == 0 {
            return Err(Error::OutOf(Resource::Vectors));
        }
        let vector = Vector::new(free.trailing_zeros() as usize);
        self.claimed.update(|claimed| claimed | vector.bit());
        self.take(vector);
        Ok(Claim {
            vectors: self,
            vector,
        })
    }

    #[inline]
    pub(super) fn any_claimed(&self) -> bool {
        self.claimed.get() != 0
    }
}

/// A vector that one interrupt or notification has to itself.
pub struct Claim {
    vectors: &'static Vectors,
    pub vector: Vector,
}

impl Claim {
    pub fn wait(&self, label: &'static &'static str) -> impl Future<Output = ()> {
        self.vectors.wait(self.vector, label)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        (self.vectors.claimed).update(|claimed| claimed & !self.vector.bit());
        self.vectors.wakers[self.vector.number()].take();
    }
}
