//! The order in which ready tasks run.

/// A task's priority among the tasks of its thread, from 0 (lowest) to 7.
///
/// Priorities are strict: a task runs only while no higher one is ready. Tasks of one priority take
/// turns, first in first out. A running task is never preempted by another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u8);

impl Priority {
    /// Level 0.
    pub const LOWEST: Self = Self(0);
    /// Level 3.
    pub const DEFAULT: Self = Self(3);
    /// Level 7.
    pub const HIGHEST: Self = Self(7);

    pub(crate) const LEVELS: usize = Self::HIGHEST.0 as usize + 1;

    /// The priority of that level, or `None` above 7.
    pub const fn new(level: u8) -> Option<Self> {
        if level <= Self::HIGHEST.0 {
            Some(Self(level))
        } else {
            None
        }
    }

    /// The level, from 0 to 7.
    pub const fn level(self) -> u8 {
        self.0
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self::DEFAULT
    }
}
