//! The calls between a client and the file server.
//!
//! The client numbers its open files and directories, and never uses a number twice. So it can close one
//! whose `open` it has dropped.

use crate::{Error, FileType, Metadata, OpenOptions, Permissions, Result, Space};
use alloc::vec::Vec;
use rel4::ipc::Caller;
use rel4::time::SystemTime;
use serde::{Deserialize, Serialize};

/// The name that the file server listens under. A child needs `.uses(SERVICE)`.
pub const SERVICE: &str = "files";

/// The most that one call reads or writes. With its arguments it fits a buffer of 128 KiB.
pub const MAX_TRANSFER: usize = 124 << 10;
/// The most entries that one call lists. One block of an ext4 directory has fewer.
pub const MAX_ENTRIES: usize = 512;
const MAX_PATH: usize = 4096;

/// Refuses a path that no file can have.
pub fn check_path(path: &[u8]) -> Result<&[u8]> {
    match path.len() > MAX_PATH || path.contains(&0) {
        true => Err(Error::InvalidFilename),
        false => Ok(path),
    }
}

/// A change to a file's metadata.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Attribute {
    Permissions(Permissions),
    Modified(SystemTime),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: Vec<u8>,
    pub kind: FileType,
}

/// Some of a directory's entries.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// The cursor for the rest, if there may be more. An empty one is the start.
    pub next: Option<Vec<u8>>,
}

#[rel4::service(version = 1, capacity = 64, max_bytes = 512 << 10)]
pub trait Files {
    /// Opens the directory that the caller has been given.
    async fn open_top(&self, caller: Caller, new: u64) -> Result<()>;
    async fn open_dir(&self, caller: Caller, new: u64, dir: u64, path: &[u8]) -> Result<()>;
    async fn open(
        &self,
        caller: Caller,
        new: u64,
        dir: u64,
        path: &[u8],
        options: OpenOptions,
    ) -> Result<()>;
    async fn close(&self, caller: Caller, id: u64);

    async fn metadata_at(
        &self,
        caller: Caller,
        dir: u64,
        path: &[u8],
        follow: bool,
    ) -> Result<Metadata>;
    async fn set_attribute_at(
        &self,
        caller: Caller,
        dir: u64,
        path: &[u8],
        attribute: Attribute,
    ) -> Result<()>;
    async fn canonicalize(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<Vec<u8>>;
    async fn read_link(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<Vec<u8>>;
    async fn create_dir(&self, caller: Caller, dir: u64, path: &[u8]) -> Result<()>;
    async fn symlink(&self, caller: Caller, dir: u64, target: &[u8], path: &[u8]) -> Result<()>;
    async fn hard_link(&self, caller: Caller, dir: u64, from: &[u8], to: &[u8]) -> Result<()>;
    async fn rename(&self, caller: Caller, dir: u64, from: &[u8], to: &[u8]) -> Result<()>;
    async fn remove(&self, caller: Caller, dir: u64, path: &[u8], is_dir: bool) -> Result<()>;
    async fn list(&self, caller: Caller, dir: u64, cursor: &[u8]) -> Result<Listing>;

    /// Gives fewer bytes than `length` only at the end of the file, or past [`MAX_TRANSFER`].
    async fn read(&self, caller: Caller, file: u64, offset: u64, length: usize) -> Result<Vec<u8>>;
    /// Returns the offset after the bytes, which differs for a file that appends.
    async fn write(&self, caller: Caller, file: u64, offset: u64, bytes: &[u8]) -> Result<u64>;
    async fn set_len(&self, caller: Caller, file: u64, length: u64) -> Result<()>;
    async fn metadata(&self, caller: Caller, id: u64) -> Result<Metadata>;
    async fn set_attribute(&self, caller: Caller, id: u64, attribute: Attribute) -> Result<()>;

    async fn sync(&self, caller: Caller, id: u64) -> Result<()>;
    async fn space(&self, caller: Caller, id: u64) -> Result<Space>;
    async fn shut_down(&self, caller: Caller) -> Result<()>;

    fn disconnected(&self, caller: Caller);
}
