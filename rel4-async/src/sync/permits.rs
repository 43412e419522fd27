//! A fair semaphore for the tasks of one thread, which needs no lock.

use super::wait_list::{Ticket, WaitList};
use crate::{Error, Result};
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::ops::Deref;
use core::task::{Poll, Waker};
use rel4_executor::LocalWaker;

pub struct Permits {
    /// Above 0 only while nobody waits.
    free: Cell<usize>,
    closed: Cell<bool>,
    waiters: RefCell<WaitList<(), LocalWaker>>,
}

impl Permits {
    pub fn new(count: usize) -> Self {
        Self {
            free: Cell::new(count),
            closed: Cell::new(false),
            waiters: RefCell::new(WaitList::new()),
        }
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.free.get() != 0
    }

    /// Whether any task waits, or has been given a permit and has not seen that yet.
    #[inline]
    pub fn has_waiters(&self) -> bool {
        self.waiters.borrow().has_tickets()
    }

    #[inline]
    pub fn try_take(&self) -> bool {
        self.free
            .get()
            .checked_sub(1)
            .map(|free| self.free.set(free))
            .is_some()
    }

    /// Waits its turn for a permit. If it is dropped when it has one, the next waiter gets it.
    pub fn take(&self, label: &'static &'static str) -> impl Future<Output = Result<()>> {
        let mut waiting = Waiting::new(self);
        poll_fn(move |task| waiting.poll(task.waker(), label))
    }

    /// Like [`take`](Self::take), and gives the permit back when the result is dropped.
    pub async fn hold(&self, label: &'static &'static str) -> Result<impl Drop> {
        struct Held<'a>(&'a Permits);

        impl Drop for Held<'_> {
            fn drop(&mut self) {
                self.0.give();
            }
        }

        self.take(label).await.map(|()| Held(self))
    }

    #[inline]
    pub fn give(&self) {
        if self.is_free() || self.waiters.borrow().is_empty() {
            self.free.update(|free| free + 1);
        } else {
            self.wake_first();
        }
    }

    /// Gives a permit if others are free, in which case nobody waits.
    #[inline]
    pub fn give_if_any_free(&self) -> bool {
        let is_free = self.is_free();
        if is_free {
            self.free.update(|free| free + 1);
        }
        is_free
    }

    /// Gives a permit to each task that waits.
    #[inline]
    pub fn give_to_all(&self) {
        while !self.waiters.borrow().is_empty() {
            self.wake_first();
        }
    }

    /// Ends every wait, now and later, with an error.
    pub fn close(&self) {
        self.closed.set(true);
        self.give_to_all();
    }

    #[inline(never)]
    fn wake_first(&self) {
        let waker = (self.waiters.borrow_mut().grant()).and_then(|(_, waker)| waker);
        waker.into_iter().for_each(LocalWaker::wake);
    }
}

/// A wait for one permit.
pub struct Waiting<P: Deref<Target = Permits>> {
    permits: P,
    ticket: Ticket,
}

impl<P: Deref<Target = Permits>> Waiting<P> {
    pub fn new(permits: P) -> Self {
        let ticket = Ticket::default();
        Self { permits, ticket }
    }

    pub fn permits(&self) -> &P {
        &self.permits
    }

    pub fn poll(&mut self, task: &Waker, label: &'static &'static str) -> Poll<Result<()>> {
        if self.permits.closed.get() {
            return Poll::Ready(Err(Error::Disconnected));
        }
        let mut waiters = self.permits.waiters.borrow_mut();
        if !self.ticket.is_waiting() {
            if self.permits.try_take() {
                return Poll::Ready(Ok(()));
            }
            self.ticket = waiters.join(());
        }
        waiters.poll(&mut self.ticket, task, label).map(Ok)
    }
}

impl<P: Deref<Target = Permits>> Drop for Waiting<P> {
    #[inline]
    fn drop(&mut self) {
        if self.ticket.is_waiting() {
            let granted = self.permits.waiters.borrow_mut().cancel(&mut self.ticket);
            granted.inspect(|()| self.permits.give());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::{boxed::Box, vec::Vec};
    use core::task::Context;

    #[test]
    fn permits_go_in_order_and_past_those_who_left() {
        let permits = Permits::new(0);
        let task = &mut Context::from_waker(Waker::noop());
        let mut waiters = Vec::from_iter((0..4).map(|_| Box::pin(permits.take(&""))));
        assert!(
            waiters
                .iter_mut()
                .all(|waiter| waiter.as_mut().poll(task).is_pending())
        );
        drop(waiters.remove(1));
        permits.give();
        assert!(
            !permits.try_take(),
            "the permit belongs to the first in line"
        );
        drop(waiters.remove(0));
        assert!(waiters[1].as_mut().poll(task).is_pending());
        assert_eq!(waiters[0].as_mut().poll(task), Poll::Ready(Ok(())));
        permits.close();
        assert_eq!(
            waiters[1].as_mut().poll(task),
            Poll::Ready(Err(Error::Disconnected))
        );
    }
}
