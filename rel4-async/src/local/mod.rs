//! Values of which each thread, or each task, has its own. `thread` and `task` export them.

pub mod task;
pub mod thread;

use core::fmt;

/// A thread-local has been destroyed, or a task-local is not set here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessError(&'static str);

impl fmt::Display for AccessError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl core::error::Error for AccessError {}

#[inline]
#[track_caller]
fn expect<T>(access: Result<T, AccessError>) -> T {
    match access {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
