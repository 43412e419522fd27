//! The key-value service: its interface, and an implementation that is tested on the host.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod table;

use alloc::string::String;
use alloc::vec::Vec;
use rel4::ipc::Caller;
use serde::{Deserialize, Serialize};

pub use table::Table;

/// The name that the server listens under.
pub const NAME: &str = "kv";
/// The clients stay until this key has a value.
pub const FINISH: &str = "finish";

/// The key that a client writes once it has stored and checked its entries.
pub fn ready_key(client: &str) -> String {
    alloc::format!("ready/{client}")
}

/// Another client wrote the key first.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    /// That client's badge.
    pub owner: u64,
}

/// Anyone may read a key, but only its first writer may change it.
#[rel4::service(version = 1)]
pub trait Store {
    /// Sets the key's value.
    async fn put(&self, caller: Caller, key: String, value: Vec<u8>) -> Result<(), Taken>;
    /// The key's value.
    async fn get(&self, key: String) -> Option<Vec<u8>>;
    /// The key's value, once it has one. Other calls are served meanwhile.
    async fn wait_for(&self, key: String) -> Vec<u8>;
    /// How many keys there are.
    async fn count(&self) -> usize;
    /// Stands for a bug: the server panics, if it is the root that asks.
    async fn crash(&self, caller: Caller);
}
