//! How many sockets each process may have, so that none can take what the others need.
//!
//! One process can reach the limit, and the stack's pool is a quarter larger. A process gets more only while
//! it has under four times what is free, so each greedy one leaves a fifth of what it found. Its first few
//! sockets can also come from a reserve.

use crate::MAX_SOCKETS;
use alloc::collections::BTreeMap;

const SHARE: usize = 4;
/// So many sockets of each process can come from the reserve.
const MINIMUM: usize = 4;
const RESERVE: usize = 128;

/// The most sockets that a stack ever has.
pub const CAPACITY: usize = pool(MAX_SOCKETS) + RESERVE;

const fn pool(limit: usize) -> usize {
    limit + limit.div_ceil(SHARE)
}

pub struct Quota {
    limit: usize,
    held: BTreeMap<u64, usize>,
    total: usize,
}

impl Quota {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            held: BTreeMap::new(),
            total: 0,
        }
    }

    pub fn held_by(&self, process: u64) -> usize {
        self.held.get(&process).copied().unwrap_or(0)
    }

    /// If so, only its own sockets can make room for it.
    pub fn is_at_limit(&self, process: u64) -> bool {
        self.held_by(process) >= self.limit
    }

    pub fn has_room_for(&self, process: u64) -> bool {
        let (held, pool) = (self.held_by(process), pool(self.limit));
        let is_fair = held < SHARE * pool.saturating_sub(self.total);
        held < self.limit && (is_fair || held < MINIMUM && self.total < pool + RESERVE)
    }

    pub fn charge(&mut self, process: u64) {
        *self.held.entry(process).or_default() += 1;
        self.total += 1;
    }

    pub fn refund(&mut self, process: u64) {
        match self.held_by(process) - 1 {
            0 => self.held.remove(&process),
            left => self.held.insert(process, left),
        };
        self.total -= 1;
    }
}
