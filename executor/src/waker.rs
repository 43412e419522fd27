//! A task's `Waker`, and a cheaper one for futures that stay on the task's thread.

#![allow(unsafe_code)]

use alloc::sync::Arc;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr;
use core::task::{RawWaker, RawWakerVTable, Waker};

use crate::Platform;
use crate::atomic::Ordering::AcqRel;
use crate::task::{self, LocalRef, Task};

/// # Safety
/// `data` is that of one of this module's wakers.
#[inline]
unsafe fn task_of(data: *const ()) -> Task {
    // SAFETY: those point to tasks.
    unsafe { Task::new_unchecked(data.cast_mut().cast()) }
}

/// The functions of wakers that work from any thread. Each such waker has an atomic reference.
pub(crate) fn vtable<P: Platform>() -> &'static RawWakerVTable {
    &const {
        RawWakerVTable::new(
            |data| {
                // SAFETY: the waker that is cloned keeps the task, and the clone gets the new reference.
                unsafe { task::retain(task_of(data)) };
                RawWaker::new(data, vtable::<P>())
            },
            // SAFETY: the waker has its reference until the release, and `Waker::wake` uses it up.
            |data| unsafe {
                wake::<P>(task_of(data));
                task::release(task_of(data));
            },
            // SAFETY: the borrowed waker keeps the task.
            |data| unsafe { wake::<P>(task_of(data)) },
            // SAFETY: the waker that is dropped gives its reference up.
            |data| unsafe { task::release(task_of(data)) },
        )
    }
}

/// # Safety
/// The caller has a reference to the task.
#[inline]
unsafe fn wake<P: Platform>(task: Task) {
    // SAFETY: the task is allocated, and this field never changes.
    let shared = unsafe { &(*task.as_ptr()).shared };
    if P::current().is_some_and(|executor| Arc::ptr_eq(&executor.shared, shared)) {
        // A task that wakes itself is queued after its poll, behind the tasks that this makes ready.
        if shared.running() == Some(task) {
            return shared.again.set(true);
        }
        // SAFETY: the platform vouches that this is the executor's thread.
        return unsafe { task::schedule(task) };
    }
    // Release pairs with the executor's swap, so the poll after that sees what came before this wake.
    // Acquire does too: the executor is done with the link.
    // SAFETY: the task is allocated.
    if !unsafe { task::remote(task) }.is_woken.swap(true, AcqRel) {
        // SAFETY: the new reference is for the inbox, and the link is ours by the swap.
        unsafe {
            task::retain(task);
            shared.inbox.push(task);
        }
    }
}

/// Marks a [`LocalWaker`] that holds a [`LocalRef`]. That `Waker` is never lent out, so only its drop is called.
static LOCAL: RawWakerVTable = RawWakerVTable::new(
    |_| unreachable!(),
    |_| unreachable!(),
    |_| unreachable!(),
    // SAFETY: `LocalWaker::of_task` made the data from a reference, on this thread.
    |data| drop(unsafe { LocalRef::from_raw(task_of(data)) }),
);

/// A waker that cannot leave its thread. For a task of that thread it needs no atomic operation and no
/// indirect call. See [`Executor::running_waker`](crate::Executor::running_waker).
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<rel4_executor::LocalWaker>();
/// ```
pub struct LocalWaker(Waker, PhantomData<*const ()>);

impl LocalWaker {
    #[inline]
    pub(crate) fn of_task(task: LocalRef) -> Self {
        // SAFETY: the waker stays inside, and so on this thread.
        let waker = unsafe { Waker::new(task.into_raw().as_ptr().cast(), &LOCAL) };
        Self(waker, PhantomData)
    }

    /// Wakes the task.
    #[inline(always)]
    pub fn wake(self) {
        if !self.is_of_task() {
            return self.0.wake();
        }
        let data = ManuallyDrop::new(self).0.data();
        // SAFETY: `of_task` made the data from a reference, which the waker has just given up.
        unsafe { LocalRef::from_raw(task_of(data)) }.schedule();
    }

    /// Like `Waker::will_wake`, a false answer is only a guess.
    #[inline]
    pub fn will_wake(&self, waker: &Waker) -> bool {
        self.0.data() == waker.data() && (self.is_of_task() || self.0.will_wake(waker))
    }

    #[inline]
    fn is_of_task(&self) -> bool {
        ptr::eq(self.0.vtable(), &LOCAL)
    }
}

impl From<Waker> for LocalWaker {
    #[inline]
    fn from(waker: Waker) -> Self {
        Self(waker, PhantomData)
    }
}
