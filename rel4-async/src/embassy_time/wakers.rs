//! The wakers that wait for a time, one entry for each.
//!
//! `embassy-time` never says that a timer has been dropped, and its waker would keep a finished task's
//! memory until the deadline. But a timer that is woken early asks again. So a waker is also woken each
//! time its age has doubled, and is dropped if it does not ask again.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ptr;
use core::task::Waker;

/// In nanoseconds, like all times here: how long a woken entry stays, and the least between two checks.
const SHORTEST_CHECK: u64 = 100_000_000;
const LONGEST_CHECK: u64 = 60_000_000_000;

/// The addresses of a waker's data and of its table. The entry's waker keeps them from being reused.
type Key = (usize, usize);

struct Entry {
    waker: Waker,
    created: u64,
    /// When it is to be woken, or if it `is_woken`, dropped.
    due: u64,
    is_woken: bool,
}

pub struct Wakers {
    entries: BTreeMap<Key, Entry>,
    by_time: BTreeSet<(u64, Key)>,
}

/// What to do with a waker. Either may run a program's code, which may set a timer.
pub enum Due {
    Wake(Waker),
    Drop(Waker),
}

impl Wakers {
    pub const fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            by_time: BTreeSet::new(),
        }
    }

    /// Has `waker` woken at `deadline` or earlier.
    pub fn schedule(&mut self, now: u64, deadline: u64, waker: &Waker) {
        // A clone may have other addresses, and only the clone's are kept from being reused.
        let waker = waker.clone();
        let key = (waker.data().addr(), ptr::from_ref(waker.vtable()).addr());
        let entry = self.entries.entry(key).or_insert(Entry {
            waker,
            created: now,
            due: now,
            is_woken: true,
        });
        let age = now.saturating_sub(entry.created);
        let due = deadline.min(now + age.clamp(SHORTEST_CHECK, LONGEST_CHECK));
        if entry.is_woken || due < entry.due {
            self.by_time.remove(&(entry.due, key));
            self.by_time.insert((due, key));
            (entry.due, entry.is_woken) = (due, false);
        }
    }

    pub fn next_due(&self) -> Option<u64> {
        self.by_time.first().map(|&(due, _)| due)
    }

    pub fn take_due(&mut self, now: u64) -> Option<Due> {
        self.next_due().filter(|&due| due <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        let entry = self.entries.get_mut(&key)?;
        if entry.is_woken {
            return Some(Due::Drop(self.entries.remove(&key)?.waker));
        }
        (entry.due, entry.is_woken) = (now + SHORTEST_CHECK, true);
        self.by_time.insert((entry.due, key));
        Some(Due::Wake(entry.waker.clone()))
    }
}
