//! What the processes ask of each other.

use alloc::vec::Vec;
use futures_util::Stream;
use rel4::ipc::Caller;
use serde::{Deserialize, Serialize};

/// The name that the store listens under.
pub const STORE: &str = "redis-store";
/// The name that the supervisor listens under.
pub const SUPERVISOR: &str = "redis-supervisor";

/// The most bytes of a batch that one call carries.
pub const MAX_PART: usize = 60 << 10;

/// The store's exit status if its log cannot be used, which a restart would not change.
pub const UNUSABLE_LOG: u8 = 3;
/// The store's exit status when the disk has failed. The file server then takes no change until it is restarted.
pub const DISK_FAILED: u8 = UNUSABLE_LOG + 1;

/// The front end's number for a TCP connection.
pub type ClientId = u64;

/// What has become of a batch. All that it shows is on the disk.
#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// The bytes of the batch that have been run. The caller sends the others again.
    pub taken: usize,
    /// The encoded replies, or their first part.
    pub replies: Vec<u8>,
    /// Whether the caller must fetch the [`rest`](Store::rest).
    pub has_more: bool,
}

/// The data and its log. Each client has one call or stream at a time, and all of them fit.
#[rel4::service(version = 1, capacity = 1024)]
pub trait Store {
    /// Runs a batch of [requests](crate::resp::request).
    async fn run(&self, caller: Caller, client: ClientId, batch: Vec<u8>) -> Outcome;
    /// Adds a part to a batch of `length` bytes, which is too long for one call.
    async fn upload(&self, caller: Caller, client: ClientId, length: usize, part: &[u8]);
    /// Runs that batch. `None` if there was no memory for it.
    async fn run_upload(&self, caller: Caller, client: ClientId, length: usize) -> Option<Outcome>;
    /// The other parts of long replies, each made when the caller is ready for it.
    async fn rest(&self, caller: Caller, client: ClientId) -> impl Stream<Item = Vec<u8>>;
    /// Never returns, so its failure tells the caller that the store has ended.
    async fn watch(&self);
    /// Has the store run the batches that it holds, close its log and end.
    async fn stop(&self);
    /// Drops the uploads and replies of a front end that has ended.
    fn disconnected(&self, caller: Caller);
}

/// The root process.
#[rel4::service(version = 1)]
pub trait Supervisor {
    /// Kills the process of this name, and returns once it has been restarted. `false` if there is none.
    async fn kill(&self, name: &str) -> bool;
    /// Ends the machine, and leaves its disk clean.
    async fn shut_down(&self);
}
