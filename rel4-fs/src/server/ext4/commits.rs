//! The task that commits changes, for all clients that wait and for those that never sync.

use super::worker::Worker;
use crate::Result;
use crate::server::disk::Disk;
use crate::server::wait::until;
use core::cell::Cell;
use rel4::sync::Notify;
use rel4::time::{Duration, timeout};

/// A change that nobody syncs goes to the disk after this long.
const INTERVAL: Duration = Duration::from_secs(5);

/// Each number counts changes.
pub struct Commits {
    /// Those that have been given to the ext4 thread.
    made: Cell<u64>,
    /// Those that a client waits for.
    wanted: Cell<u64>,
    /// Those that the last commit covered, and its outcome.
    committed: Cell<(u64, Result<()>)>,
    has_work: Notify,
    done: Notify,
}

impl Commits {
    pub fn new() -> Self {
        Self {
            made: Cell::new(0),
            wanted: Cell::new(0),
            committed: Cell::new((0, Ok(()))),
            has_work: Notify::new(),
            done: Notify::new(),
        }
    }

    /// The change must be given to the ext4 thread before the next wait.
    pub fn count_change(&self) {
        if self.made.replace(self.made.get() + 1) == self.committed.get().0 {
            self.has_work.notify_waiters();
        }
    }

    /// Waits until the changes so far are on the disk.
    pub async fn sync(&self) -> Result<()> {
        // The cause of a failure may have passed, such as a read that failed once.
        if self.committed.get().1.is_err() {
            self.count_change();
        }
        self.wanted.set(self.made.get());
        self.has_work.notify_waiters();
        let wanted = self.wanted.get();
        until(&self.done, || {
            Some(self.committed.get()).filter(|&(covered, _)| covered >= wanted)
        })
        .await
        .1
    }

    pub async fn run(&self, worker: &'static Worker, disk: &Disk) {
        let exceeds = |count: &Cell<u64>| (count.get() > self.committed.get().0).then_some(());
        loop {
            until(&self.has_work, || exceeds(&self.made)).await;
            _ = timeout(INTERVAL, until(&self.has_work, || exceeds(&self.wanted))).await;
            let covered = self.made.get();
            let commit = async {
                worker.run(|volume| volume.commit()).await?;
                disk.flush().await
            };
            self.committed.set((covered, commit.await));
            self.done.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use futures_util::FutureExt;

    #[test]
    fn a_sync_needs_a_new_commit_only_if_the_last_one_failed() {
        let commits = Commits::new();
        commits.count_change();
        commits.committed.set((1, Ok(())));
        assert_eq!(commits.sync().now_or_never(), Some(Ok(())));
        commits.committed.set((1, Err(Error::Io)));
        assert_eq!(commits.sync().now_or_never(), None);
        assert_eq!(commits.wanted.get(), 2);
    }
}
