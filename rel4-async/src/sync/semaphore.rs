//! A count of permits that tasks wait for.

use super::Lock;
use super::wait_list::{Ticket, WaitList};
use super::waker_cell::wake_at_once;
use crate::base::task::Draw;
use core::fmt;
use core::future::poll_fn;
use core::task::{Poll, Waker, ready};

struct State {
    /// Above 0 only while nobody waits.
    free: usize,
    is_closed: bool,
    /// Each with whether it was woken with a permit, and not by closing.
    waiters: WaitList<bool>,
}

/// Lets a limited number of tasks do something at once.
///
/// A permit has no owner to lend a priority to. For one holder at a time, use a [`Mutex`](super::Mutex).
pub struct Semaphore(Lock<State>);

impl Semaphore {
    /// A semaphore with this many permits.
    pub const fn new(permits: usize) -> Self {
        Self(Lock::new(State {
            free: permits,
            is_closed: false,
            waiters: WaitList::new(),
        }))
    }

    /// Waits its turn for a permit.
    ///
    /// # Dropping the future
    /// It gives up its place, and no permit is lost.
    pub async fn acquire(&self) -> Permit<'_> {
        let permit = self.acquire_unless_closed(&"a permit").await;
        permit.expect("only a channel closes its semaphore")
    }

    /// A permit, if one is free.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.0.with(State::try_take).then(|| Permit(self))
    }

    /// Adds permits, for waiting tasks first. The count stops at `usize::MAX`.
    pub fn add_permits(&self, mut count: usize) {
        while count != 0 {
            let waker = self.0.with(|state| match state.waiters.grant() {
                Some((has_permit, waker)) => {
                    (*has_permit, count) = (true, count - 1);
                    waker
                }
                None => {
                    state.free = state.free.saturating_add(core::mem::take(&mut count));
                    None
                }
            });
            wake_at_once(waker);
        }
    }

    /// How many permits are free just now.
    pub fn available_permits(&self) -> usize {
        self.0.with(|state| state.free)
    }

    pub(super) fn acquire_unless_closed(
        &self,
        label: &'static &'static str,
    ) -> impl Future<Output = Option<Permit<'_>>> {
        let (mut draw, mut waiting) = (Draw::New, Waiting(self, Ticket::default()));
        poll_fn(move |task| {
            ready!(draw.poll(task.waker()));
            let has_permit = ready!(waiting.poll(task.waker(), label));
            Poll::Ready(has_permit.then(|| Permit(self)))
        })
    }

    /// Ends every wait, now and later, without a permit.
    pub(super) fn close(&self) {
        let close_one = |state: &mut State| {
            state.is_closed = true;
            state.waiters.grant().map(|(_, waker)| waker)
        };
        while let Some(waker) = self.0.with(close_one) {
            wake_at_once(waker);
        }
    }
}

impl State {
    fn try_take(&mut self) -> bool {
        let is_free = self.free != 0 && !self.is_closed;
        self.free -= usize::from(is_free);
        is_free
    }
}

struct Waiting<'a>(&'a Semaphore, Ticket);

impl Waiting<'_> {
    fn poll(&mut self, task: &Waker, label: &'static &'static str) -> Poll<bool> {
        let Self(semaphore, ticket) = self;
        semaphore.0.with(|state| {
            if !ticket.is_waiting() {
                if state.try_take() || state.is_closed {
                    return Poll::Ready(!state.is_closed);
                }
                *ticket = state.waiters.join(false);
            }
            state.waiters.poll(ticket, task, label)
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Self(semaphore, ticket) = self;
        if ticket.is_waiting()
            && semaphore.0.with(|state| state.waiters.cancel(ticket)) == Some(true)
        {
            semaphore.add_permits(1);
        }
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("permits", &self.available_permits())
            .finish()
    }
}

/// A permit of a [`Semaphore`], which goes back when this is dropped.
#[derive(Debug)]
#[must_use = "a permit goes back when it is dropped"]
pub struct Permit<'a>(&'a Semaphore);

impl Permit<'_> {
    /// Uses the permit up, so that the semaphore has one fewer.
    pub fn forget(self) {
        core::mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}
