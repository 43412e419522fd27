//! What every other module builds on: the machine, the calling thread, facts that are fixed at
//! start-up, and errors.

pub mod arch;
pub mod clock;
mod context;
pub mod copy;
pub mod ending;
pub mod error;
pub mod explain;
pub mod facts;
pub mod identity;
pub mod slots;
pub mod task;
pub mod thread;
pub mod thread_locals;

pub use context::{Context, Local, LocalKey, Scoped, context};

/// Runs a function when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0();
    }
}
