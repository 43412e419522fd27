//! Sharing the kernel lock, for work that several cores can do at once.
//!
//! While the lock is shared nobody holds it. So no object comes or goes, no slot of a CNode is
//! filled or emptied, and no thread changes its core or its priority. A sharer may change only:
//!
//! | What | Guarded by |
//! |---|---|
//! | Its core's state, with the places of that core's threads in its heap of deadlines | Being that core |
//! | The threads of its core that have no worker queued, with their reply capabilities | Being that core |
//! | The rings of the worker that it runs | The worker's being queued on that core |
//! | An endpoint's queue, with the links of those in it | The endpoint's lock |
//! | Where a frame capability is mapped | The slot's lock |
//! | A page table's entry for a frame | A compare-and-swap |
//!
//! It leaves its shootdown to the next holder of the lock, which does that before all else.
#![allow(unsafe_code)]

use super::lock::{acquire, interrupt_cores, release, wait_for_turn};
use super::{Guard, Locked, Smp};
use core::sync::atomic::Ordering::{Relaxed, Release};

/// After it has met another core at the lock, a core tries to share it for this many syscalls.
pub(super) const SHARED_SYSCALLS: u32 = 64;

/// The lock, shared.
#[must_use]
pub struct Shared<K: 'static>(&'static Locked<K>);

/// Why work that shares the lock has stopped.
#[derive(PartialEq)]
pub enum Stop {
    /// It can go on once the others have held the lock.
    Paused,
    Done,
}

impl<K: Smp> Locked<K> {
    /// Whether [`enter_shared`](Self::enter_shared) is worth a try.
    #[inline(always)]
    pub fn prefers_sharing(&self) -> bool {
        self.status().shared_syscalls.load(Relaxed) != 0
    }

    /// Like [`enter`](Self::enter), but shares the lock unless that takes long.
    ///
    /// # Safety
    /// As for `enter`.
    #[inline(always)]
    pub unsafe fn enter_shared(&'static self) -> Result<Shared<K>, Guard<K>> {
        let status = self.status();
        status.in_user_mode.swap(0, Release);
        let left = status.shared_syscalls.load(Relaxed).saturating_sub(1);
        status.shared_syscalls.store(left, Relaxed);
        Shared::try_new(self).ok_or_else(|| acquire(self))
    }
}

impl<K: Smp> Shared<K> {
    #[inline(always)]
    fn try_new(core: &'static Locked<K>) -> Option<Self> {
        let status = core.status();
        // A core serves remote calls only while it waits to hold the lock.
        let before = core.lock().share(|| status.has_call.load(Relaxed))?;
        if before.sharing() != 0 {
            status.shared_syscalls.store(SHARED_SYSCALLS, Relaxed);
        }
        Some(Self(core))
    }

    /// The kernel's state.
    ///
    /// # Safety
    /// The caller changes only what the module's table lets it, and reads nothing that the table lets
    /// another core change meanwhile.
    #[inline(always)]
    pub unsafe fn state(&self) -> &K {
        &self.0.0
    }

    /// Whether a core waits to hold the lock.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.0.lock().look().wanting() != 0
    }

    /// Like [`Guard::exit`], for a core that leaves no shootdown behind.
    #[inline(always)]
    pub fn exit(self) -> &'static Locked<K> {
        self.0.status().in_user_mode.store(1, Relaxed);
        self.leave()
    }

    /// Waits to hold the lock, for a syscall that sharing does not serve. The next ones may not either.
    pub fn give_up(self) -> Guard<K> {
        self.0.status().shared_syscalls.store(0, Relaxed);
        self.upgrade()
    }

    #[inline(always)]
    fn leave(self) -> &'static Locked<K> {
        interrupt_cores(self.0.lock().unshare());
        self.0
    }

    fn upgrade(self) -> Guard<K> {
        let (before, to_interrupt) = self.0.lock().upgrade();
        interrupt_cores(to_interrupt);
        wait_for_turn(self.0, before)
    }
}

impl<K: Smp> Guard<K> {
    /// Runs `work` with the lock shared, until it is done or the lock stays in demand. Others may hold
    /// the lock before and between its runs, so it must be `Send`, and cannot hold on to any object.
    pub fn shared(self, mut work: impl FnMut(&Shared<K>) -> Stop + Send) -> Self {
        let core = release(self);
        while let Some(shared) = Shared::try_new(core) {
            // Either way the next holder has waited, and so looks for the shootdown that `work` left.
            if work(&shared) == Stop::Done || !shared.is_wanted() {
                return shared.upgrade();
            }
            shared.leave();
        }
        acquire(core)
    }
}
