//! Counts of how operations have ended, which threads without a runtime can keep.

use super::Counts;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rel4_sys::extension::operation::Status;

/// In the order of the statuses after `Pending`.
pub const NAMES: &[&str; 5] = &[
    "operations done",
    "operations cancelled",
    "operations interrupted",
    "operations unanswered",
    "operations refused",
];

#[derive(Default)]
pub struct Ends([AtomicU64; NAMES.len()]);

impl Ends {
    /// `Pending` is no end, and is not counted.
    pub fn add(&self, status: Status) {
        if let Some(index) = (status as usize).checked_sub(1) {
            self.0[index].fetch_add(1, Relaxed);
        }
    }

    pub fn of(&self, status: Status) -> u64 {
        self.0[status as usize - 1].load(Relaxed)
    }

    pub fn counts(&self) -> Counts {
        let counts = self.0.iter().map(|count| count.load(Relaxed));
        Counts(NAMES.iter().copied().zip(counts).collect())
    }
}
