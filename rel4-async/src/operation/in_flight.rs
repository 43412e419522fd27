//! An operation together with what must last until it has ended.

use super::{Buffer, Operation, Operations, Start, Status};
use crate::Result;
use core::future::poll_fn;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};

/// An operation from the thread's supply. Dropping this cancels it and gives it back, and only then
/// drops the guard.
pub struct InFlight<G> {
    operation: ManuallyDrop<Operation>,
    guard: G,
}

impl<G> InFlight<G> {
    #[inline(always)]
    pub fn new(guard: G) -> Result<Self> {
        let operation = ManuallyDrop::new(Operations::home()?.take()?);
        Ok(Self { operation, guard })
    }

    #[inline(always)]
    pub fn guard(&self) -> &G {
        &self.guard
    }

    #[inline(always)]
    pub fn parts(&mut self) -> (&Buffer, &mut G) {
        (self.operation.buffer(), &mut self.guard)
    }

    /// # Safety
    /// As for [`Operation::start`]. The guard lasts long enough.
    #[inline(always)]
    pub unsafe fn start(&mut self, start: Start, target: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.operation.start(Operations::home()?, start, target) }
    }

    /// Like [`start`](Self::start), but not inline.
    ///
    /// # Safety
    /// The same.
    #[cold]
    pub unsafe fn start_again(&mut self, start: Start, target: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.start(start, target) }
    }

    /// Waits for its end.
    #[inline(always)]
    pub fn end(&mut self, label: &'static &'static str) -> impl Future<Output = Result<Status>> {
        let operation = &mut *self.operation;
        poll_fn(move |task| operation.poll(task.waker(), label))
    }
}

impl InFlight<()> {
    /// Drops it, but inline.
    #[inline(always)]
    pub fn give_back(self) {
        // SAFETY: `self` is never dropped, so the field is not used again.
        give_back(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).operation) });
    }
}

#[inline(always)]
fn give_back(mut operation: Operation) {
    if operation.buffer().is_pending() {
        operation.cancel();
    }
    if let Some(home) = Operations::current() {
        home.recycle(operation);
    }
}

impl<G> Deref for InFlight<G> {
    type Target = Operation;

    #[inline(always)]
    fn deref(&self) -> &Operation {
        &self.operation
    }
}

impl<G> DerefMut for InFlight<G> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Operation {
        &mut self.operation
    }
}

impl<G> Drop for InFlight<G> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        give_back(unsafe { ManuallyDrop::take(&mut self.operation) });
    }
}
