//! A thread's side of its operations: the tasks that wait for them, and those that are not in use.

use super::{Buffer, Operation, RECORDS_HEAP};
use crate::base::error::no_heap;
use crate::base::task::{NO_RUNTIME, executor, local_waker};
use crate::base::{Local, LocalKey};
use crate::memory::reserve_heap;
use crate::reactor::{Reactor, Source};
use crate::{Error, Result};
use crate::{syscall, time};
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt::Arguments;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::task::Waker;
use core::time::Duration;
use rel4_executor::{LocalWaker, Priority};
use rel4_sys::extension::operation::{Completions, TOKENS};
use uintr_rt::Sleep;

/// An operation is destroyed when it has not been needed for between one and two of these.
const IDLE_TIME: Duration = Duration::from_millis(250);
/// How many stay idle when memory or slots have run out.
const MAX_IDLE_WHEN_OUT: usize = 16;

// SAFETY: the key is used only here, and the type has cells.
const OPERATIONS: Local<Operations> = unsafe { Local::new(LocalKey::Operations) };

pub struct Operations {
    /// Tells this runtime from every other of the process, past ones too. It is not 0.
    pub(super) id: u64,
    completions: &'static Completions,
    /// Until then the loop leaves the completions' page alone, which saves it a TLB miss.
    is_used: Cell<bool>,
    /// By the operation's number.
    wakers: RefCell<Vec<Option<LocalWaker>>>,
    idle: RefCell<VecDeque<Operation>>,
    /// The least length of `idle` since the last look. `None` while no task looks.
    unneeded: Cell<Option<usize>>,
    /// The last attempt to make more has failed. So all but a few are destroyed as soon as they end.
    has_run_out: Cell<bool>,
}

impl Operations {
    /// # Safety
    /// The completions are those of the calling thread's syscall buffer, and outlive the result.
    pub unsafe fn new(completions: *const Completions) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            // SAFETY: the caller's promise. They consist of atomics.
            completions: unsafe { &*completions },
            is_used: Cell::new(false),
            wakers: RefCell::default(),
            idle: RefCell::default(),
            unneeded: Cell::new(None),
            has_run_out: Cell::new(false),
        }
    }

    /// The calling thread's. There are none on stock seL4, or without a runtime.
    #[inline(always)]
    pub fn current() -> Option<&'static Self> {
        OPERATIONS.get()
    }

    /// The same, for an operation that has been made already.
    #[inline(always)]
    pub fn home() -> Result<&'static Self> {
        Self::current().ok_or(Error::InvalidInput(NO_RUNTIME))
    }

    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// An operation that does not wait, and that no queued request refers to.
    #[inline(always)]
    pub fn take(&self) -> Result<Operation> {
        let mut idle = self.idle.borrow_mut();
        let (first, left) = (idle.pop_front(), idle.len());
        drop(idle);
        self.unneeded.update(|least| Some(least?.min(left)));
        let Some(operation) = first else {
            return self.take_new();
        };
        if Arc::strong_count(&operation.object) != 1 {
            syscall::drain();
        }
        Ok(operation)
    }

    #[cold]
    fn take_new(&self) -> Result<Operation> {
        (self.idle.borrow_mut().try_reserve(Buffer::PER_PAGE)).map_err(no_heap)?;
        let made = Operation::make_page(self);
        self.has_run_out.set(made.is_err());
        let mut operations =
            made.inspect_err(|_| self.idle.borrow_mut().shrink_to(MAX_IDLE_WHEN_OUT))?;
        let first = operations.pop().expect("a page holds several");
        // They keep nothing alive that `first` does not, so they need no timer before it comes back.
        self.idle.borrow_mut().extend(operations);
        Ok(first)
    }

    /// Keeps an operation that has ended for the next [`take`](Self::take).
    #[inline(always)]
    pub fn recycle(&self, operation: Operation) {
        let waker = (self.wakers.borrow_mut())
            .get_mut(operation.object.number)
            .and_then(Option::take);
        drop(waker);
        if operation.starter == self.id {
            let mut idle = self.idle.borrow_mut();
            if idle.len() < idle.capacity() && self.unneeded.get().is_some() {
                return idle.push_back(operation);
            }
            drop(idle);
            self.keep_if_there_is_room(operation);
        }
    }

    #[cold]
    fn keep_if_there_is_room(&self, operation: Operation) {
        let has_enough = self.has_run_out.get() && self.idle.borrow().len() >= MAX_IDLE_WHEN_OUT;
        if has_enough || self.idle.borrow_mut().try_reserve(1).is_err() {
            return;
        }
        if self.unneeded.get().is_none() {
            if reserve_heap(RECORDS_HEAP).is_err() {
                return;
            }
            self.unneeded.set(Some(0));
            executor().spawn(Priority::HIGHEST, shrink());
        }
        self.idle.borrow_mut().push_back(operation);
    }

    /// Prepares for [`register`](Self::register) with this number.
    pub(super) fn make_room(&self, number: usize) -> Result<()> {
        self.is_used.set(true);
        crate::reactor::current().request_attention();
        let mut wakers = self.wakers.borrow_mut();
        let missing = (number + 1).saturating_sub(wakers.len());
        wakers.try_reserve(missing).map_err(no_heap)?;
        wakers.extend((0..missing).map(|_| None));
        Ok(())
    }

    #[inline(always)]
    pub(super) fn register(&self, number: usize, task: &Waker, label: &'static &'static str) {
        let task = local_waker(task, label);
        let earlier = self.wakers.borrow_mut()[number].replace(task);
        drop(earlier);
    }

    #[inline(never)]
    fn wake_tasks(&self) {
        self.completions.take(|mut number| {
            // Operations share a token if the process has more of them than there are tokens.
            loop {
                let mut wakers = self.wakers.borrow_mut();
                let waker = wakers.get_mut(number).and_then(Option::take);
                number += TOKENS;
                let is_last = number >= wakers.len();
                drop(wakers);
                waker.into_iter().for_each(LocalWaker::wake);
                if is_last {
                    break;
                }
            }
        });
    }
}

/// Destroys the operations that are not needed, for as long as any is idle.
async fn shrink() {
    while let Some(home) = Operations::current() {
        let idle = home.idle.borrow().len();
        home.unneeded.set(Some(idle).filter(|&idle| idle != 0));
        if idle == 0 {
            return home.idle.borrow_mut().shrink_to_fit();
        }
        time::sleep(IDLE_TIME).await;
        for _ in 0..home.unneeded.get().unwrap_or(0) {
            let oldest = home.idle.borrow_mut().pop_front();
            drop(oldest);
        }
    }
}

impl Source for Operations {
    unsafe fn start(&self, _: &Reactor) {
        // SAFETY: the caller's promise is the same.
        unsafe { OPERATIONS.set(Some(self)) };
    }

    fn stop(&self) {
        // SAFETY: it only takes the reference back.
        unsafe { OPERATIONS.set(None) };
        drop((self.idle.take(), self.wakers.take()));
    }

    #[inline(always)]
    fn is_dormant(&self) -> bool {
        !self.is_used.get()
    }

    #[inline(always)]
    fn poll(&self, _: usize) -> usize {
        if self.has_events() {
            self.wake_tasks();
        }
        0
    }

    #[inline(always)]
    fn has_events(&self) -> bool {
        self.is_used.get() && !self.completions.is_empty()
    }

    /// The kernel signals the thread when it adds a token to an empty set.
    #[inline(always)]
    fn prepare_sleep(&self, _: &mut Sleep) -> bool {
        !self.has_events()
    }

    fn describe(&self, line: &mut dyn FnMut(Arguments)) {
        if self.is_used.get() {
            line(format_args!(
                "operations: {} awaited, ends waiting: {}",
                self.wakers.borrow().iter().flatten().count(),
                self.has_events(),
            ));
        }
    }
}
