//! The calls between the file server and the driver. Data lies in a *window* of shared memory.

use crate::Result;
use core::ops::Range;
use rel4::ipc::{Caller, SharedMemory};
use serde::{Deserialize, Serialize};

pub const SERVICE: &str = "disk";

/// The unit of virtio-blk's addresses and lengths.
pub const SECTOR: usize = 512;
/// The most that one request reads or writes.
pub const MAX_TRANSFER: usize = 64 << 10;
/// How many requests the device can have at once.
pub const DEPTH: usize = 48;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Geometry {
    pub bytes: u64,
    pub is_read_only: bool,
}

#[rel4::service(version = 1)]
pub trait Disk {
    async fn geometry(&self) -> Geometry;
    /// Makes the caller the disk's only user, once the last one's requests have ended.
    async fn attach(&self, caller: Caller, window: SharedMemory) -> Result<()>;
    /// Reads from the byte `offset` of the disk into a part of the window.
    async fn read(&self, caller: Caller, offset: u64, part: Range<usize>) -> Result<()>;
    async fn write(&self, caller: Caller, offset: u64, part: Range<usize>) -> Result<()>;
    /// Makes the writes that have finished safe from a power cut.
    async fn flush(&self, caller: Caller) -> Result<()>;
    /// Never answers, so the call fails when the driver ends.
    #[drop_with_call]
    async fn watch(&self);
    fn disconnected(&self, caller: Caller);
}
