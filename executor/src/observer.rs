//! Watching an executor's polls from outside.

use core::panic::Location;

/// Is told of each poll, on the executor's thread. See [`Executor::observe`](crate::Executor::observe).
pub trait Observer {
    /// `task` tells the task from the others that are alive.
    fn poll_begins(&self, task: usize, spawned: &Location);

    /// `waits_for` is what the poll last passed to [`note_wait`](crate::Executor::note_wait).
    fn poll_ends(&self, waits_for: Option<&str>);

    /// No more polls follow in this turn.
    fn turn_ends(&self);
}
