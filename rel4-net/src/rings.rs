//! The large rings that one end of a window lends to streams which outgrow their pipes' own.
//!
//! A stream keeps its ring until another needs one and finds it empty, so an idle stream withholds
//! none. Blocking sockets write from many threads, so a ring is locked during each write.

use crate::ids::Id;
use crate::protocol::MAX_SOCKETS;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// In each direction.
pub const RINGS: usize = 8;
pub const RING_BYTES: usize = 32 << 10;

/// A ring's state is 0 until its first use. Then it has this bit during a write, above that the last
/// writer's id, and above that a count of the writes, so that no state comes twice.
const LOCKED: usize = 1;
const ID_UNIT: usize = 2;
const WRITE_UNIT: usize = ID_UNIT * MAX_SOCKETS;

#[derive(Default)]
pub struct Lender([AtomicUsize; RINGS]);

/// A ring, and its state after its holder's last write.
#[derive(Clone, Copy)]
pub struct Loan {
    pub ring: usize,
    state: usize,
}

impl Lender {
    /// Locks a ring that has no unread bytes. `is_empty` says that of a socket's pipe.
    pub fn lend(&self, is_empty: impl Fn(Id) -> bool) -> Option<Loan> {
        (0..RINGS).find_map(|ring| {
            // Pairs with `unlock`, so that `is_empty` sees the holder's last write.
            let state = self.0[ring].load(Acquire);
            let is_free =
                state == 0 || state & LOCKED == 0 && is_empty(state % WRITE_UNIT / ID_UNIT);
            is_free.then(|| self.lock(Loan { ring, state }))?
        })
    }

    /// `None` if another stream has taken the ring.
    pub fn lock(&self, loan: Loan) -> Option<Loan> {
        let state = &self.0[loan.ring];
        let locked = state.compare_exchange(loan.state, loan.state | LOCKED, Acquire, Relaxed);
        locked.is_ok().then_some(loan)
    }

    pub fn unlock(&self, Loan { ring, state }: Loan, id: Id) -> Loan {
        let state = (state / WRITE_UNIT + 1) * WRITE_UNIT + id * ID_UNIT;
        self.0[ring].store(state, Release);
        Loan { ring, state }
    }
}
