//! The calls between a client and the file server.
//!
//! The client numbers its open files and directories, and never uses a number twice. So it can close one
//! whose `open` it has dropped.

use crate::metadata::ModeType;
use crate::{Attributes, Error, Metadata, OpenOptions, Permissions, Result, Space};
use alloc::vec::Vec;
use rel4::ipc::Caller;
use serde::{Deserialize, Serialize};

/// The name that the file server listens under by default. A child needs `.uses(SERVICE)`.
pub const SERVICE: &str = "files";

/// The most that one call reads or writes. With its arguments it fits a buffer of 128 KiB.
pub const MAX_TRANSFER: usize = 124 << 10;
/// The most entries that one call lists. One block of an ext4 directory has fewer.
pub const MAX_ENTRIES: usize = 512;
pub const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4096;

/// Refuses a path that no file can have.
pub fn check_path(path: &[u8]) -> Result<&[u8]> {
    match path.len() > MAX_PATH || path.contains(&0) {
        true => Err(Error::InvalidFilename),
        false => Ok(path),
    }
}

/// Refuses all but the name of one entry of a directory.
pub fn check_name(name: &[u8]) -> Result<&[u8]> {
    match name {
        _ if name.len() > MAX_NAME || name.contains(&0) => Err(Error::InvalidFilename),
        b"" | b"." | b".." => Err(Error::invalid("a name is not empty, `.` or `..`")),
        _ if name.contains(&b'/') => Err(Error::invalid("a name has no `/`")),
        _ => Ok(name),
    }
}

/// What to make. The server checks it.
#[derive(Serialize, Deserialize)]
pub struct New {
    pub mode_type: ModeType,
    pub permissions: Permissions,
    pub uid: u32,
    pub gid: u32,
    /// Of a device, and otherwise 0. Linux's numbers have 32 bits.
    pub rdev: u32,
    /// Of a symbolic link, and otherwise empty.
    pub target: Vec<u8>,
}

impl New {
    /// With the default permissions, for the user and the group 0.
    pub fn plain(mode_type: ModeType) -> Self {
        Self {
            mode_type,
            permissions: Permissions::default_for(mode_type.file_type()),
            uid: 0,
            gid: 0,
            rdev: 0,
            target: Vec::new(),
        }
    }

    /// Refuses what cannot be made, and clears what its kind does not have.
    pub fn checked(self) -> Result<Self> {
        let mut new = Self {
            uid: self.uid,
            gid: self.gid,
            ..Self::plain(self.mode_type)
        };
        match self.mode_type {
            ModeType::SYMLINK if check_path(&self.target)?.is_empty() => {
                return Err(Error::NotFound);
            }
            ModeType::SYMLINK => {
                return Ok(Self {
                    target: self.target,
                    ..new
                });
            }
            ModeType::CHAR_DEVICE | ModeType::BLOCK_DEVICE => new.rdev = self.rdev,
            ModeType::FILE | ModeType::DIR | ModeType::FIFO | ModeType::SOCKET => {}
            _ => {
                return Err(Error::invalid(
                    "the mode's `S_IFMT` bits name no kind of file",
                ));
            }
        }
        new.permissions = self.permissions;
        Ok(new)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub name: Vec<u8>,
    pub number: u64,
    pub mode_type: ModeType,
}

/// Some of a directory's entries.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// The cursor for the rest, if there may be more. An empty one is the start.
    pub next: Option<Vec<u8>>,
}

#[rel4::service(version = 2, capacity = 64, max_bytes = 512 << 10)]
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
    async fn set_attributes_at(
        &self,
        caller: Caller,
        dir: u64,
        path: &[u8],
        attributes: Attributes,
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
    async fn set_attributes(&self, caller: Caller, id: u64, attributes: Attributes) -> Result<()>;

    /// Opens the directory `dir` again, as a node.
    async fn open_node(&self, caller: Caller, new: u64, dir: u64) -> Result<Metadata>;
    async fn lookup_node(
        &self,
        caller: Caller,
        new: u64,
        dir: u64,
        name: &[u8],
    ) -> Result<Metadata>;
    async fn create_node(
        &self,
        caller: Caller,
        new: u64,
        dir: u64,
        name: &[u8],
        what: New,
    ) -> Result<Metadata>;
    async fn link_node(&self, caller: Caller, dir: u64, name: &[u8], node: u64) -> Result<()>;
    async fn remove_node(&self, caller: Caller, dir: u64, name: &[u8], is_dir: bool) -> Result<()>;
    async fn rename_node(
        &self,
        caller: Caller,
        dir: u64,
        name: &[u8],
        to: u64,
        to_name: &[u8],
    ) -> Result<()>;
    async fn read_link_node(&self, caller: Caller, link: u64) -> Result<Vec<u8>>;

    async fn sync(&self, caller: Caller, id: u64) -> Result<()>;
    async fn space(&self, caller: Caller, id: u64) -> Result<Space>;
    async fn shut_down(&self, caller: Caller) -> Result<()>;

    fn disconnected(&self, caller: Caller);
}
