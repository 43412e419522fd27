//! A fair semaphore for the tasks of one thread, which allocates nothing once it has been full.

use crate::{Error, Result, runtime};
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::ops::Deref;
use core::task::{Poll, Waker};
use slab::Slab;

struct Waiter {
    /// `None` once it has been given a permit, and has left the line.
    waker: Option<Waker>,
    previous: Option<usize>,
    next: Option<usize>,
}

#[derive(Default)]
struct Line {
    waiters: Slab<Waiter>,
    first: Option<usize>,
    last: Option<usize>,
}

impl Line {
    fn join(&mut self, waker: Waker) -> usize {
        let key = self.waiters.insert(Waiter {
            waker: Some(waker),
            previous: self.last,
            next: None,
        });
        *self
            .last
            .map_or(&mut self.first, |last| &mut self.waiters[last].next) = Some(key);
        self.last = Some(key);
        key
    }

    /// Takes a waiter out of the line, unless it has left.
    fn leave(&mut self, key: usize) -> Option<Waker> {
        let waker = self.waiters[key].waker.take()?;
        let Waiter { previous, next, .. } = self.waiters[key];
        *previous.map_or(&mut self.first, |previous| &mut self.waiters[previous].next) = next;
        *next.map_or(&mut self.last, |next| &mut self.waiters[next].previous) = previous;
        Some(waker)
    }
}

pub struct Permits {
    /// Above 0 only while nobody waits.
    free: Cell<usize>,
    closed: Cell<bool>,
    line: RefCell<Line>,
}

impl Permits {
    pub fn new(count: usize) -> Self {
        Self {
            free: Cell::new(count),
            closed: Cell::new(false),
            line: RefCell::default(),
        }
    }

    #[inline]
    pub fn is_free(&self) -> bool {
        self.free.get() != 0
    }

    #[inline]
    pub fn try_take(&self) -> bool {
        self.free
            .get()
            .checked_sub(1)
            .map(|free| self.free.set(free))
            .is_some()
    }

    /// Waits its turn for a permit. If it is dropped when it has one, the next in line gets it.
    pub fn take(&self, label: &'static &'static str) -> impl Future<Output = Result<()>> {
        let mut place = Place::new(self);
        poll_fn(move |task| place.poll(task.waker(), label))
    }

    #[inline]
    pub fn give(&self) {
        if self.is_free() || self.line.borrow().first.is_none() {
            self.free.update(|free| free + 1);
        } else {
            self.wake_first();
        }
    }

    /// Ends every wait, now and later, with an error.
    pub fn close(&self) {
        self.closed.set(true);
        while self.wake_first() {}
    }

    #[inline(never)]
    fn wake_first(&self) -> bool {
        let waker = {
            let mut line = self.line.borrow_mut();
            line.first.and_then(|first| line.leave(first))
        };
        waker.map(Waker::wake).is_some()
    }
}

/// A wait for one permit.
pub struct Place<P: Deref<Target = Permits>> {
    permits: P,
    key: Option<usize>,
}

impl<P: Deref<Target = Permits>> Place<P> {
    pub fn new(permits: P) -> Self {
        Self { permits, key: None }
    }

    pub fn permits(&self) -> &P {
        &self.permits
    }

    pub fn poll(&mut self, task: &Waker, label: &'static &'static str) -> Poll<Result<()>> {
        if self.permits.closed.get() {
            return Poll::Ready(Err(Error::Disconnected));
        }
        let mut line = self.permits.line.borrow_mut();
        match self.key {
            None if self.permits.try_take() => return Poll::Ready(Ok(())),
            None => self.key = Some(line.join(task.clone())),
            Some(key) => match &mut line.waiters[key].waker {
                Some(waker) => waker.clone_from(task),
                None => {
                    line.waiters.remove(key);
                    self.key = None;
                    return Poll::Ready(Ok(()));
                }
            },
        }
        runtime::note_wait(label);
        Poll::Pending
    }
}

impl<P: Deref<Target = Permits>> Drop for Place<P> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let waker = self.permits.line.borrow_mut().leave(key);
        self.permits.line.borrow_mut().waiters.remove(key);
        if waker.is_none() {
            self.permits.give();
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
