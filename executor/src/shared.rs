//! The part of an executor that its tasks point to, and that may outlive it.

#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::cell::{Cell, RefCell, UnsafeCell};
use core::mem::ManuallyDrop;
use core::ptr;
use core::task::{RawWakerVTable, Waker};

use crate::inbox::Inbox;
use crate::ready::ReadyQueue;
use crate::task::{self, Header, Task};

pub(crate) struct Shared {
    pub(crate) inbox: Inbox,
    pub(crate) ready: ReadyQueue,
    /// The waker that polls are given. Its data is the task in its turn, or null. It holds no reference.
    running: UnsafeCell<ManuallyDrop<Waker>>,
    /// Whether that task has asked for another poll.
    pub(crate) again: Cell<bool>,
    pub(crate) polls: Cell<u64>,
    /// The value of `polls` that ends the turn.
    pub(crate) turn_end: Cell<u64>,
    tasks: RefCell<Vec<Task>>,
}

// SAFETY: other threads use only `inbox`, which is thread-safe. They can drop a `Shared` only after
// shutdown, when it points to no task.
unsafe impl Send for Shared {}
// SAFETY: through a shared reference, other threads use only `inbox`.
unsafe impl Sync for Shared {}

impl Shared {
    pub(crate) fn new(inbox: Inbox, wakers: &'static RawWakerVTable) -> Self {
        // SAFETY: while its data is null, the waker is neither lent nor dropped.
        let running = unsafe { Waker::new(ptr::null(), wakers) };
        Self {
            inbox,
            ready: ReadyQueue::default(),
            running: UnsafeCell::new(ManuallyDrop::new(running)),
            again: Cell::new(false),
            polls: Cell::new(0),
            turn_end: Cell::new(0),
            tasks: RefCell::new(Vec::new()),
        }
    }

    /// # Safety
    /// No poll is in progress. `task` is null, or is this executor's and stays allocated until the next call.
    #[inline]
    pub(crate) unsafe fn set_running(&self, task: *const Header) {
        // SAFETY: only a poll borrows the waker, and the vtable is made for tasks.
        unsafe {
            let waker = &mut **self.running.get();
            ptr::write(waker, Waker::new(task.cast(), waker.vtable()));
        }
    }

    /// For the end of a task, which never comes in the middle of a poll.
    pub(crate) fn forget_running(&self) {
        self.again.set(false);
        // SAFETY: the executor ends tasks between polls, and this names no task.
        unsafe { self.set_running(ptr::null()) };
    }

    /// # Safety
    /// There is a running task, which stays so while the result is in use.
    #[inline]
    pub(crate) unsafe fn running_waker(&self) -> &Waker {
        // SAFETY: only `set_running` writes it.
        unsafe { &*self.running.get() }
    }

    /// The task in its turn. The executor's reference keeps it while it is that.
    #[inline]
    pub(crate) fn running(&self) -> Option<Task> {
        // SAFETY: the borrow ends before anything can call `set_running`.
        Task::new(unsafe { &*self.running.get() }.data().cast_mut().cast())
    }

    /// The running task, if `waker` is the very one that its poll was given.
    #[inline]
    pub(crate) fn running_with(&self, waker: &Waker) -> Option<Task> {
        // SAFETY: that waker is lent only to a poll, so its data is a task.
        let task = || unsafe { Task::new_unchecked(waker.data().cast_mut().cast()) };
        ptr::addr_eq(waker, self.running.get()).then(task)
    }

    /// Whether to poll the running task again at once. If it has asked for that but must give way, it is queued.
    #[inline]
    pub(crate) fn wants_another_poll(&self) -> bool {
        if !self.again.get() {
            return false;
        }
        self.again.set(false);
        let is_granted = self.ready.is_empty() && self.polls.get() < self.turn_end.get();
        match self.running() {
            // SAFETY: the running task is allocated, and a `Shared`'s cells are for its own thread.
            Some(task) if !is_granted => unsafe { task::schedule(task) },
            _ => self.polls.update(|polls| polls + 1),
        }
        is_granted
    }

    /// # Safety
    /// The task stays allocated until it is [delisted](Self::delist).
    pub(crate) unsafe fn enlist(&self, task: Task) {
        let mut tasks = self.tasks.borrow_mut();
        let index = tasks.len().try_into().expect("too many tasks");
        // SAFETY: the caller's promise.
        unsafe { task.as_ref() }.index.set(index);
        tasks.push(task);
    }

    pub(crate) fn delist(&self, task: &Header) {
        let (mut tasks, index) = (self.tasks.borrow_mut(), task.index.get());
        tasks.swap_remove(index as usize);
        if let Some(moved) = tasks.get(index as usize) {
            // SAFETY: a listed task is allocated.
            unsafe { moved.as_ref() }.index.set(index);
        }
    }

    /// The running task at this position of the list.
    pub(crate) fn listed(&self, index: usize) -> Option<Task> {
        self.tasks.borrow().get(index).copied()
    }

    pub(crate) fn last_listed(&self) -> Option<Task> {
        self.tasks.borrow().last().copied()
    }
}
