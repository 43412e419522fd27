//! Tasks that wait their turn. It allocates nothing once it has been as long before.

use super::WakerCell;
use super::waker_cell::Stored;
use core::task::{Poll, Waker};
use slab::Slab;

struct Waiter<T, W> {
    waker: WakerCell<W>,
    /// Whether its turn has come. It is then unlinked, and stays only until its future sees that.
    is_granted: bool,
    previous: Option<usize>,
    next: Option<usize>,
    data: T,
}

/// A waiter's place in a list. It starts empty, and must be [cancelled](WaitList::cancel) on drop.
#[derive(Default)]
pub struct Ticket(Option<usize>);

impl Ticket {
    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }
}

/// First in, first out. The owner gives it a `RefCell` or a lock, and wakes outside of that.
pub struct WaitList<T = (), W = Waker> {
    waiters: Slab<Waiter<T, W>>,
    first: Option<usize>,
    last: Option<usize>,
}

impl<T, W: Stored> WaitList<T, W> {
    pub const fn new() -> Self {
        Self {
            waiters: Slab::new(),
            first: None,
            last: None,
        }
    }

    /// Whether nobody waits for a turn.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Whether anybody waits, or has had a turn and not seen it yet.
    #[inline]
    pub fn has_tickets(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// The data of those who wait, in order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        core::iter::successors(self.first, |&key| self.waiters[key].next)
            .map(|key| &self.waiters[key].data)
    }

    /// Adds a waiter at the end. It gets its waker from [`poll`](Self::poll).
    #[inline]
    pub fn join(&mut self, data: T) -> Ticket {
        let key = self.waiters.insert(Waiter {
            waker: WakerCell::new(),
            is_granted: false,
            previous: self.last,
            next: None,
            data,
        });
        *(self.last).map_or(&mut self.first, |last| &mut self.waiters[last].next) = Some(key);
        self.last = Some(key);
        Ticket(Some(key))
    }

    /// Ready, with the waiter's data, once its turn has come. That empties the ticket.
    #[inline]
    pub fn poll(
        &mut self,
        ticket: &mut Ticket,
        task: &Waker,
        label: &'static &'static str,
    ) -> Poll<T> {
        let key = ticket.0.expect("a future was polled after its end");
        let waiter = &self.waiters[key];
        if !waiter.is_granted {
            waiter.waker.register(task, label);
            return Poll::Pending;
        }
        ticket.0 = None;
        Poll::Ready(self.waiters.remove(key).data)
    }

    /// The data of a waiter whose turn has not come.
    pub fn get_mut(&mut self, ticket: &Ticket) -> Option<&mut T> {
        let waiter = &mut self.waiters[ticket.0?];
        (!waiter.is_granted).then_some(&mut waiter.data)
    }

    /// Gives the first waiter its turn. Returns its data, and its waker if it has been polled.
    #[inline]
    pub fn grant(&mut self) -> Option<(&mut T, Option<W>)> {
        let key = self.first?;
        self.unlink(key);
        let waiter = &mut self.waiters[key];
        waiter.is_granted = true;
        Some((&mut waiter.data, waiter.waker.take()))
    }

    /// Takes a waiter out. Returns its data if its turn had come, which the caller must pass on.
    pub fn cancel(&mut self, ticket: &mut Ticket) -> Option<T> {
        let key = ticket.0.take()?;
        if !self.waiters[key].is_granted {
            self.unlink(key);
        }
        let waiter = self.waiters.remove(key);
        waiter.is_granted.then_some(waiter.data)
    }

    #[inline]
    fn unlink(&mut self, key: usize) {
        let Waiter { previous, next, .. } = self.waiters[key];
        *previous.map_or(&mut self.first, |previous| &mut self.waiters[previous].next) = next;
        *next.map_or(&mut self.last, |next| &mut self.waiters[next].previous) = previous;
    }
}
