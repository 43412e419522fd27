//! How many sockets each process may have, so that none can take what the others need.
//!
//! One process can have [`MAX_SOCKETS`], and the stack's pool is a quarter larger. A process gets more only while
//! it has under four times what is free, so each greedy one leaves a fifth of what it found. Its first few
//! sockets can also come from a reserve. A limit that the user sets replaces all this, and is for all
//! processes together. The [allowance](super::allowance) takes its memory from the reserve.

use super::allowance::{Allowance, MOST_SOCKETS};
use crate::MAX_SOCKETS;
use alloc::collections::BTreeMap;

const SHARE: usize = 4;
/// So many sockets of each process can come from the reserve.
const MINIMUM: usize = 4;
const RESERVE: usize = 128;
const POOL: usize = MAX_SOCKETS + MAX_SOCKETS / SHARE;

/// The most sockets that a stack ever has.
pub const CAPACITY: usize = POOL + RESERVE;
const _: () = assert!(MOST_SOCKETS < RESERVE);

/// The one account of all processes that have no connection to the stack left.
pub const DEPARTED: u64 = u64::MAX;

pub struct Quota {
    limit: Option<usize>,
    held: BTreeMap<u64, usize>,
    total: usize,
    pub allowance: Allowance,
}

impl Quota {
    pub fn new(limit: Option<usize>) -> Self {
        let allowance = Allowance::new();
        allowance.set_unused(CAPACITY);
        Self {
            allowance,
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
        self.held_by(process) >= self.limit.unwrap_or(MAX_SOCKETS)
    }

    pub fn has_room_for(&self, process: u64) -> bool {
        self.allows(self.held_by(process), self.total)
    }

    /// Whether it would have room without the sockets of departed processes.
    pub fn is_under_share(&self, process: u64) -> bool {
        self.allows(self.held_by(process), self.total - self.held_by(DEPARTED))
    }

    fn allows(&self, held: usize, total: usize) -> bool {
        if let Some(limit) = self.limit {
            return total < limit;
        }
        let is_fair = held < SHARE * POOL.saturating_sub(total);
        let has_reserve = total + self.allowance.sockets() < CAPACITY;
        held < MAX_SOCKETS && (is_fair || held < MINIMUM && has_reserve)
    }

    pub fn charge(&mut self, process: u64) {
        *self.held.entry(process).or_default() += 1;
        self.total += 1;
        self.allowance.set_unused(CAPACITY - self.total);
    }

    pub fn refund(&mut self, process: u64) {
        match self.held_by(process) - 1 {
            0 => self.held.remove(&process),
            left => self.held.insert(process, left),
        };
        self.total -= 1;
        self.allowance.set_unused(CAPACITY - self.total);
    }
}
