//! A lock that a task may hold across an `await`.
#![allow(unsafe_code)]

use super::wait_list::{Ticket, WaitList};
use super::waker_cell::wake_at_once;
use super::{Loan, Lock, priority};
use crate::base::context;
use crate::base::task::consume_budget;
use crate::base::thread::Thread;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::UnsafeCell;
use core::fmt;
use core::future::poll_fn;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr;
use core::task::{Poll, Waker};

struct State {
    holder: Option<Arc<Thread>>,
    /// Each with its thread, and the priority that it lends.
    waiters: WaitList<(Arc<Thread>, u8)>,
    /// The highest priority among them, and its loan to the holder.
    highest: u8,
    loan: Option<PassedOn>,
}

/// The tasks that wait for any mutex, by the addresses of their thread and of their wait.
static WAITS: Lock<BTreeMap<(usize, usize), Waker>> = Lock::new(BTreeMap::new());

/// A loan that the thread passes on to the holders of the mutexes that it waits for itself. Its
/// waiting tasks do that when they are polled, so they are woken as the loan begins and ends.
struct PassedOn {
    loan: Option<Loan>,
    thread: usize,
}

impl PassedOn {
    fn new(thread: &Arc<Thread>, priority: u8) -> Option<Self> {
        let loan = Self {
            loan: Some(Loan::new(thread, priority)?),
            thread: Arc::as_ptr(thread).addr(),
        };
        loan.wake_waits();
        Some(loan)
    }

    fn wake_waits(&self) {
        let its = (self.thread, 0)..=(self.thread, usize::MAX);
        let wakers: Vec<_> =
            WAITS.with(|waits| waits.range(its).map(|(_, task)| task.clone()).collect());
        wakers.into_iter().map(Some).for_each(wake_at_once);
    }
}

impl Drop for PassedOn {
    fn drop(&mut self) {
        self.loan = None;
        self.wake_waits();
    }
}

impl State {
    fn try_lock(&mut self) -> bool {
        let is_free = self.holder.is_none();
        if is_free {
            self.holder = Some(this_thread().clone());
        }
        is_free
    }

    /// Makes the loan agree with the holder and the waiters. Returns the loan that this replaces.
    fn lend(&mut self) -> Option<PassedOn> {
        let before = core::mem::take(&mut self.highest);
        for &(_, priority) in self.waiters.iter() {
            self.highest = self.highest.max(priority);
            // Nobody has more, and mostly the first has as much.
            if priority == before {
                break;
            }
        }
        let loan = (self.holder.as_ref()).and_then(|holder| PassedOn::new(holder, self.highest));
        core::mem::replace(&mut self.loan, loan)
    }
}

fn this_thread() -> &'static Arc<Thread> {
    (context().thread).expect("programs run on threads that the SDK has started")
}

/// Gives one task at a time access to a value.
///
/// While a task of a higher-priority thread waits, the holder's thread runs at that priority. If
/// that thread waits for another mutex, so does that one's holder.
pub struct Mutex<T: ?Sized> {
    state: Lock<State>,
    value: UnsafeCell<T>,
}

// SAFETY: a guard gives the value to one thread at a time.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self {
            state: Lock::new(State {
                holder: None,
                waiters: WaitList::new(),
                highest: 0,
                loan: None,
            }),
            value: UnsafeCell::new(value),
        }
    }

    /// The value.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits its turn for the lock.
    ///
    /// # Dropping the future
    /// It gives up its place, and the next waiter moves up.
    pub async fn lock(&self) -> MutexGuard<'_, T> {
        consume_budget().await;
        let mut waiting = Waiting {
            state: &self.state,
            ticket: Ticket::default(),
            wait: None,
            _not_send: PhantomData,
        };
        poll_fn(|task| waiting.poll(task.waker())).await;
        MutexGuard(self, PhantomData)
    }

    /// The lock, if it is free.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        (self.state.with(State::try_lock)).then(|| MutexGuard(self, PhantomData))
    }

    /// The value, which needs no lock through an exclusive reference.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

fn unlock(state: &Lock<State>) {
    let (waker, loan) = state.with(|state| {
        let next = state.waiters.grant();
        let (holder, waker) = next
            .map(|((thread, _), waker)| (thread.clone(), waker))
            .unzip();
        state.holder = holder;
        (waker.flatten(), state.lend())
    });
    // The loan ends last, or this thread could be preempted before it has woken the next.
    wake_at_once(waker);
    drop(loan);
}

struct Waiting<'a> {
    state: &'a Lock<State>,
    ticket: Ticket,
    /// Its key in `WAITS`.
    wait: Option<(usize, usize)>,
    /// The list has this thread as the one to lend to.
    _not_send: PhantomData<*const ()>,
}

impl Waiting<'_> {
    fn poll(&mut self, task: &Waker) -> Poll<()> {
        let thread = this_thread();
        if !self.ticket.is_waiting() && self.state.with(State::try_lock) {
            return Poll::Ready(());
        }
        // Before the priority is read, so that no later loan is missed. The future of `lock` is pinned.
        let key = (Arc::as_ptr(thread).addr(), ptr::from_ref(self).addr());
        self.wait = Some(key);
        drop(WAITS.with(|waits| waits.insert(key, task.clone())));
        self.state.with(|state| {
            if !self.ticket.is_waiting() {
                if state.try_lock() {
                    return Poll::Ready(());
                }
                self.ticket = state.waiters.join((thread.clone(), 0));
            }
            let priority = match &state.holder {
                // Otherwise a thread's tasks could keep lending each other what it has inherited.
                Some(holder) if Arc::ptr_eq(holder, thread) => thread.own_priority(),
                _ => priority::effective(thread),
            };
            if let Some((_, lent)) = state.waiters.get_mut(&self.ticket) {
                let before = core::mem::replace(lent, priority);
                if priority > state.highest || (before == state.highest && priority < before) {
                    state.highest = state.highest.max(priority);
                    state.lend();
                }
            }
            (state.waiters.poll(&mut self.ticket, task, &"a mutex")).map(drop)
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        drop((self.wait).map(|key| WAITS.with(|waits| waits.remove(&key))));
        if !self.ticket.is_waiting() {
            return;
        }
        let is_holder = self.state.with(|state| {
            let is_holder = state.waiters.cancel(&mut self.ticket).is_some();
            if !is_holder {
                state.lend();
            }
            is_holder
        });
        if is_holder {
            unlock(self.state);
        }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}

/// The value of a locked [`Mutex`]. It is not `Send`, since waiters lend their priority to the thread
/// that locked.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct MutexGuard<'a, T: ?Sized>(&'a Mutex<T>, PhantomData<*const ()>);

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the mutex's only guard, and the reference borrows it.
        unsafe { &*self.0.value.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the mutex's only guard, and the reference borrows it exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        unlock(&self.0.state);
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}
