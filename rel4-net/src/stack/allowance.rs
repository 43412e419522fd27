//! The memory that streams use beyond a plain socket's, counted for each process.
//!
//! It is that of sockets which the stack does not have, so it adds nothing to the stack's budget. A process
//! gets more only while it then has no more than was free, so each greedy one leaves half of what it found.

use super::stream::BUFFER_BYTES;
use crate::rings::RING_BYTES;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// It has the memory of so many sockets at most.
pub const MOST_SOCKETS: usize = 96;
const SOCKET_BYTES: usize = 2 * BUFFER_BYTES;

/// One thread at a time has the engine. The counts are atomic only so that it is `Send`.
#[derive(Default)]
struct Totals {
    held: AtomicUsize,
    limit: AtomicUsize,
}

pub struct Account {
    held: AtomicUsize,
    totals: Arc<Totals>,
}

impl Account {
    fn new(totals: &Arc<Totals>) -> Arc<Self> {
        Arc::new(Self {
            held: AtomicUsize::new(0),
            totals: totals.clone(),
        })
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    fn free(&self) -> usize {
        (self.totals.limit.load(Relaxed)).saturating_sub(self.totals.held.load(Relaxed))
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        bytes == 0 || self.held() + bytes <= self.free()
    }

    /// Replaces `old` bytes with `new` ones.
    fn replace(&self, old: usize, new: usize) {
        for held in [&self.held, &self.totals.held] {
            held.store(held.load(Relaxed) + new - old, Relaxed);
        }
    }
}

pub struct Allowance {
    totals: Arc<Totals>,
    processes: BTreeMap<u64, Weak<Account>>,
    /// That of all large buffers. They cannot be given back, so they must not use up a process's share.
    pub buffers: Arc<Account>,
}

impl Allowance {
    pub fn new() -> Self {
        let totals = Arc::default();
        Self {
            buffers: Account::new(&totals),
            processes: BTreeMap::new(),
            totals,
        }
    }

    /// `sockets` is how many more the stack has memory for.
    pub fn set_unused(&self, sockets: usize) {
        (self.totals.limit).store(sockets.min(MOST_SOCKETS) * SOCKET_BYTES, Relaxed);
    }

    /// How many sockets' memory is in use.
    pub fn sockets(&self) -> usize {
        self.totals.held.load(Relaxed).div_ceil(SOCKET_BYTES)
    }

    pub fn account(&mut self, process: u64) -> Arc<Account> {
        let known = self.processes.get(&process).and_then(Weak::upgrade);
        known.unwrap_or_else(|| {
            let account = Account::new(&self.totals);
            self.processes.retain(|_, of| of.strong_count() != 0);
            self.processes.insert(process, Arc::downgrade(&account));
            account
        })
    }

    /// For a new socket, whose `buffers` have so many bytes more than plain ones.
    pub fn charge(&mut self, process: u64, buffers: usize) -> Charge {
        self.buffers.replace(0, buffers);
        Charge {
            account: self.account(process),
            buffers: (self.buffers.clone(), buffers),
            incoming: 0,
            outgoing: 0,
        }
    }
}

/// One socket's part of the allowance.
pub struct Charge {
    /// Its process's.
    account: Arc<Account>,
    buffers: (Arc<Account>, usize),
    incoming: usize,
    outgoing: usize,
}

impl Charge {
    /// What counts against its process.
    pub fn bytes(&self) -> usize {
        self.incoming + self.outgoing
    }

    #[inline]
    pub fn covers_incoming(&self) -> bool {
        self.incoming != 0
    }

    /// Makes sure that the stack could keep a large ring's incoming bytes. False if the process has no room.
    #[inline(never)]
    pub fn cover_incoming(&mut self) -> bool {
        self.set(RING_BYTES, self.outgoing)
    }

    #[inline(never)]
    pub fn release_incoming(&mut self) {
        self.set(0, self.outgoing);
    }

    /// False if that is more than before, and the process has no room.
    pub fn set_outgoing(&mut self, bytes: usize) -> bool {
        self.set(self.incoming, bytes)
    }

    fn set(&mut self, incoming: usize, outgoing: usize) -> bool {
        let (old, new) = (self.bytes(), incoming + outgoing);
        let fits = self.account.has_room_for(new.saturating_sub(old));
        if fits {
            self.account.replace(old, new);
            (self.incoming, self.outgoing) = (incoming, outgoing);
        }
        fits
    }

    /// How many more bytes must be free before another process has room for it.
    pub fn shortfall_in(&self, account: &Account) -> usize {
        match self.bytes() {
            0 => 0,
            // The move frees as many bytes as it needs.
            _ => account.held().saturating_sub(account.free()),
        }
    }

    pub fn move_to(&mut self, account: Arc<Account>) {
        self.account.replace(self.bytes(), 0);
        account.replace(0, self.bytes());
        self.account = account;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.account.replace(self.bytes(), 0);
        self.buffers.0.replace(self.buffers.1, 0);
    }
}
