//! An endpoint on which the loop waits, where it would have slept.

use super::Reactor;

/// A plain receive takes the kernel's fast path, and a signal to the bound notification ends it too.
///
/// Its receives return the vectors that were signalled.
pub trait Listener {
    /// Waits until a message has woken a task, a signal has come, or `deadline`, in nanoseconds, has passed.
    fn receive(&self, deadline: Option<u64>) -> usize;

    /// Takes in the messages that wait, while the loop has other work.
    fn try_receive(&self) -> usize;

    /// Sends a reply that waits for the next receive, and saves a right to reply that a task's own receive
    /// would delete.
    fn before_blocking(&self);
}

impl Reactor {
    /// Whether the loop can have a listener: it has none yet, and all its signals go to its notification.
    pub fn can_listen(&self) -> bool {
        self.listener.get().is_none() && self.receiver.look_enters_kernel()
    }

    /// Gives the loop its listener, for good.
    pub fn listen(&self, listener: &'static dyn Listener) {
        self.listener.set(Some(listener));
        self.request_attention();
    }
}
