//! What the `ipc` tests and their child program, `ipc-peer`, agree on.

use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use rel4::ipc::Caller;

/// The name of the peer's raw server.
pub const ECHO: &str = "echo";
/// The name of the peer's [`Desk`].
pub const DESK: &str = "desk";

/// The labels of requests to [`ECHO`]. Words are doubled in a reply, unless a label says otherwise.
pub mod op {
    /// Replies at once, with the request's buffer reversed in place.
    pub const DOUBLE: u32 = 0;
    /// Keeps the request.
    pub const HOLD: u32 = 1;
    /// Replies with the number of kept requests.
    pub const COUNT: u32 = 2;
    /// Answers the kept requests, the last one first.
    pub const RELEASE: u32 = 3;
    /// Drops the request.
    pub const DROP: u32 = 4;
    /// Signals the capability that came along, and replies with a frame whose first word is 42.
    pub const TRADE: u32 = 5;
    /// Replies with a buffer and a capability of the server's own.
    pub const GIFTS: u32 = 6;
    /// Replies with the server's free memory, free slots and heap bytes.
    pub const USAGE: u32 = 7;
    /// From now on the server always has a task to run.
    pub const STAY_BUSY: u32 = 8;
    /// Replies with the server's sleeps and doorbells.
    pub const WAKE_UPS: u32 = 9;
    /// The server panics.
    pub const PANIC: u32 = 10;
}

/// A service with a method for each thing that a call can do.
#[rel4::service]
pub trait Desk {
    /// Adds to a total, and returns it.
    async fn add(&self, amount: u64) -> u64;
    /// Returns the words in reverse order.
    async fn reverse(&self, words: Vec<String>) -> Vec<String>;
    /// Returns this many sevens.
    async fn sevens(&self, count: usize) -> Vec<u8>;
    /// Fails on zero.
    async fn divide(&self, dividend: i64, divisor: i64) -> Result<i64, String>;
    /// Waits for a number from [`give`](Self::give).
    async fn take(&self) -> u32;
    /// Ends one [`take`](Self::take).
    async fn give(&self, number: u32);
    /// Returns who calls.
    async fn who(&self, caller: Caller) -> Caller;
    /// Returns the bytes in use on the server's heap.
    async fn heap_bytes(&self) -> i64;
}

/// The [`Desk`] of the peer, and of the tests that call one in their own process.
pub struct Clerk {
    total: Cell<u64>,
    numbers: (async_channel::Sender<u32>, async_channel::Receiver<u32>),
}

impl Default for Clerk {
    fn default() -> Self {
        Self {
            total: Cell::new(0),
            numbers: async_channel::unbounded(),
        }
    }
}

impl Desk for Clerk {
    async fn add(&self, amount: u64) -> u64 {
        self.total.update(|total| total + amount);
        self.total.get()
    }

    async fn reverse(&self, words: Vec<String>) -> Vec<String> {
        words.into_iter().rev().collect()
    }

    async fn sevens(&self, count: usize) -> Vec<u8> {
        alloc::vec![7; count]
    }

    async fn divide(&self, dividend: i64, divisor: i64) -> Result<i64, String> {
        dividend
            .checked_div(divisor)
            .ok_or("division by zero".into())
    }

    async fn take(&self) -> u32 {
        self.numbers.1.recv().await.expect("the clerk has a sender")
    }

    async fn give(&self, number: u32) {
        self.numbers
            .0
            .send(number)
            .await
            .expect("the clerk has a receiver");
    }

    async fn who(&self, caller: Caller) -> Caller {
        caller
    }

    async fn heap_bytes(&self) -> i64 {
        rel4::stats().heap_bytes
    }
}
