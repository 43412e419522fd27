//! A signal without data.

use super::Lock;
use super::wait_list::{Ticket, WaitList};
use super::waker_cell::wake_at_once;
use crate::base::task::Draw;
use core::fmt;
use core::future::poll_fn;
use core::task::{Poll, Waker, ready};

struct State {
    /// A `notify_one` that found no waiter.
    is_pending: bool,
    /// How often `notify_waiters` was called.
    broadcasts: u64,
    waiters: WaitList<Waiter>,
}

struct Waiter {
    /// The count of broadcasts when it joined.
    broadcasts: u64,
    /// Whether it has taken a `notify_one`.
    is_chosen: bool,
}

/// Wakes tasks that wait for something to change.
pub struct Notify(Lock<State>);

impl Notify {
    /// With no notification pending.
    pub const fn new() -> Self {
        Self(Lock::new(State {
            is_pending: false,
            broadcasts: 0,
            waiters: WaitList::new(),
        }))
    }

    /// Waits for a notification. The future sees each [`notify_waiters`](Self::notify_waiters) from
    /// this call on, so make it before checking the condition that it waits for.
    ///
    /// # Dropping the future
    /// A [`notify_one`](Self::notify_one) that it had got goes to the next waiter.
    pub fn notified(&self) -> impl Future<Output = ()> + Unpin {
        self.wait(&"a `Notify`")
    }

    /// The same, with what the report of a stall says that the task waits for.
    pub(crate) fn wait(&self, label: &'static &'static str) -> impl Future<Output = ()> + Unpin {
        let mut waiting = Waiting {
            notify: self,
            broadcasts: self.0.with(|state| state.broadcasts),
            draw: Draw::New,
            ticket: Ticket::default(),
        };
        poll_fn(move |task| waiting.poll(task.waker(), label))
    }

    /// Wakes the task that has waited longest. With none, the next wait ends at once. Such
    /// notifications do not add up.
    pub fn notify_one(&self) {
        let waker = self.0.with(|state| match state.waiters.grant() {
            Some((waiter, waker)) => {
                waiter.is_chosen = true;
                waker
            }
            None => {
                state.is_pending = true;
                None
            }
        });
        wake_at_once(waker);
    }

    /// Ends every wait that has begun, and none that begins later.
    pub fn notify_waiters(&self) {
        let broadcasts = self.0.with(|state| {
            state.broadcasts += 1;
            state.broadcasts
        });
        let wake_one = |state: &mut State| {
            (state.waiters.iter().next()).filter(|waiter| waiter.broadcasts < broadcasts)?;
            state.waiters.grant().map(|(_, waker)| waker)
        };
        while let Some(waker) = self.0.with(wake_one) {
            wake_at_once(waker);
        }
    }
}

struct Waiting<'a> {
    notify: &'a Notify,
    broadcasts: u64,
    draw: Draw,
    ticket: Ticket,
}

impl Waiting<'_> {
    fn poll(&mut self, task: &Waker, label: &'static &'static str) -> Poll<()> {
        ready!(self.draw.poll(task));
        self.notify.0.with(|state| {
            if !self.ticket.is_waiting() {
                if state.broadcasts != self.broadcasts || core::mem::take(&mut state.is_pending) {
                    return Poll::Ready(());
                }
                self.ticket = state.waiters.join(Waiter {
                    broadcasts: self.broadcasts,
                    is_chosen: false,
                });
            }
            (state.waiters.poll(&mut self.ticket, task, label)).map(drop)
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Self { notify, ticket, .. } = self;
        if ticket.is_waiting()
            && let Some(waiter) = notify.0.with(|state| state.waiters.cancel(ticket))
            && waiter.is_chosen
        {
            notify.notify_one();
        }
    }
}

impl Default for Notify {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Notify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notify").finish_non_exhaustive()
    }
}
