//! Advisory locks: records of `fcntl`, and whole files of `flock`.

use super::inode::Inode;
use crate::abi::*;
use crate::base::budget;
use crate::base::wait::{ALL_EVENTS, WaitQueue};
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::iter;

/// The most locks on one file.
const MAX_LOCKS: usize = 4096;

/// Who holds a lock, by the address of its record.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    /// A table of descriptors, which stands for a process.
    Table(usize),
    /// An open file, by `F_OFD_SETLK`.
    File(usize),
    /// An open file, by `flock`. These meet only each other.
    Whole(usize),
}

#[derive(Clone, Copy)]
pub struct Lock {
    pub owner: Owner,
    pub process: i32,
    pub first: u64,
    /// The last byte.
    pub last: u64,
    pub is_exclusive: bool,
}

rel4::thread_local! {
    /// Notified when any lock is released.
    pub static RELEASES: WaitQueue = WaitQueue::default();
    /// For each owner that waits, the one that it waits for.
    static WAITS: RefCell<BTreeMap<Owner, Owner>> = RefCell::default();
}

impl Inode {
    /// A lock of another owner that rules `wanted` out.
    pub fn conflict(&self, wanted: &Lock) -> Option<Lock> {
        let is_whole = |lock: &Lock| matches!(lock.owner, Owner::Whole(_));
        self.locks.borrow().iter().copied().find(|held| {
            held.owner != wanted.owner
                && is_whole(held) == is_whole(wanted)
                && (held.is_exclusive || wanted.is_exclusive)
                && held.first <= wanted.last
                && wanted.first <= held.last
        })
    }

    /// Takes the bytes of `lock` out of its owner's locks, and then adds it if it is `held`.
    pub fn set_lock(&self, mut lock: Lock, held: bool) -> Result<()> {
        let mut locks = self.locks.borrow_mut();
        let is_split =
            |own: &Lock| own.owner == lock.owner && own.first < lock.first && lock.last < own.last;
        let has_room = locks.len() < MAX_LOCKS && budget::has_heap(|| locks.len() >= 16);
        ensure(has_room || !(held || locks.iter().any(is_split)), ENOLCK)?;
        let (first, last) = (lock.first, lock.last);
        let touches = |own: &mut Lock| {
            own.owner == lock.owner
                && own.first <= last.saturating_add(1)
                && first <= own.last.saturating_add(1)
        };
        for own in Vec::from_iter(locks.extract_if(.., touches)) {
            if held && own.is_exclusive == lock.is_exclusive {
                (lock.first, lock.last) = (lock.first.min(own.first), lock.last.max(own.last));
                continue;
            }
            let before = (own.first < first).then(|| Lock {
                last: first - 1,
                ..own
            });
            let after = (own.last > last).then(|| Lock {
                first: last + 1,
                ..own
            });
            locks.extend(before.into_iter().chain(after));
        }
        locks.extend(held.then_some(lock));
        locks.sort_by_key(|lock| lock.first);
        RELEASES.with(|queue| queue.notify(ALL_EVENTS));
        Ok(())
    }

    #[inline]
    pub fn release_locks(&self, owner: Owner) {
        let mut locks = self.locks.borrow_mut();
        if locks.extract_if(.., |lock| lock.owner == owner).count() != 0 {
            RELEASES.with(|queue| queue.notify(ALL_EVENTS));
        }
    }
}

/// The record that a process waits for another's lock.
pub struct Waiting(Owner);

impl Waiting {
    /// It fails if the holder waits for the waiter, itself or through others.
    pub fn new(waiter: Owner, holder: Owner) -> Result<Self> {
        WAITS.with_borrow_mut(|waits| {
            if let Owner::Table(_) = waiter {
                let chain = iter::successors(Some(holder), |owner| waits.get(owner).copied());
                ensure(
                    !chain.take(waits.len() + 1).any(|owner| owner == waiter),
                    EDEADLK,
                )?;
                waits.insert(waiter, holder);
            }
            Ok(Self(waiter))
        })
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITS.with_borrow_mut(|waits| waits.remove(&self.0));
    }
}
