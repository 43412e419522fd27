//! Watching whether a thread runs.

use crate::bare::{Bare, last_core};
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use rel4::Result;
use rel4::time::{self, Duration};

/// A count that grows while a thread runs.
#[derive(Default)]
pub struct Progress(pub AtomicUsize);

impl Progress {
    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn step(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    /// Starts a thread that counts, and never enters the kernel by itself.
    pub async fn spinner(&self, core: usize, priority: u8) -> Result<Bare<'_>> {
        Bare::start(core, priority, |_| {
            loop {
                self.step();
            }
        })
        .await
    }

    /// Returns once the count has grown.
    pub async fn advances(&self) {
        let before = self.get();
        until(|| self.get() != before).await;
    }

    /// Asserts that the count stays as it is for several time slices.
    pub async fn stands_still(&self) {
        let before = self.get();
        linger().await;
        assert_eq!(self.get(), before, "the thread ran");
    }
}

/// Sleeps until the condition holds. The test's time limit ends a wait in vain.
pub async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        time::sleep(Duration::from_millis(1)).await;
    }
}

/// Gives what must not happen the time to happen.
pub async fn linger() {
    time::sleep(Duration::from_millis(30)).await;
}

/// Another core than the test's own. Without one, the test is reported as skipped.
pub fn other_core() -> Option<usize> {
    if last_core() == 0 {
        rel4::testing::skip("needs several cores");
    }
    Some(last_core()).filter(|&core| core != 0)
}
