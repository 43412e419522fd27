//! What is known about a file, and about the file system.

use core::fmt;
use rel4::time::SystemTime;
use serde::{Deserialize, Serialize};

/// The kind of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FileType {
    /// A regular file.
    File,
    /// A directory.
    Dir,
    /// A symbolic link.
    Symlink,
    /// A device, FIFO or socket that another system has put on the disk. It cannot be opened.
    Other,
}

impl FileType {
    /// Whether it is a regular file.
    pub fn is_file(self) -> bool {
        self == Self::File
    }

    /// Whether it is a directory.
    pub fn is_dir(self) -> bool {
        self == Self::Dir
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(self) -> bool {
        self == Self::Symlink
    }
}

/// A file's Unix permission bits. There are no users, so the only effect is that a
/// [read-only](Self::readonly) file cannot be opened for writing.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permissions(u16);

impl fmt::Debug for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Permissions({:#o})", self.mode())
    }
}

impl Permissions {
    const ALL: u16 = 0o7777;
    const WRITE: u16 = 0o222;
    const OWNER_WRITE: u16 = 0o200;

    /// Those of a new file of this kind.
    pub(crate) fn default_for(kind: FileType) -> Self {
        Self(match kind {
            FileType::Dir => 0o755,
            FileType::Symlink => 0o777,
            _ => 0o644,
        })
    }

    /// From the low 12 bits of a Unix mode, such as `0o644`.
    pub fn from_mode(mode: u32) -> Self {
        Self(mode as u16 & Self::ALL)
    }

    /// The bits, such as `0o644`.
    pub fn mode(self) -> u32 {
        (self.0 & Self::ALL).into()
    }

    /// Whether no bit allows writing.
    pub fn readonly(self) -> bool {
        self.0 & Self::WRITE == 0
    }

    /// Clears every bit that allows writing, or sets the owner's.
    pub fn set_readonly(&mut self, readonly: bool) {
        match readonly {
            true => self.0 &= !Self::WRITE,
            false => self.0 |= Self::OWNER_WRITE,
        }
    }
}

/// What was known about a file when it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub(crate) kind: FileType,
    pub(crate) length: u64,
    pub(crate) number: u64,
    pub(crate) links: u16,
    pub(crate) permissions: Permissions,
    pub(crate) modified: SystemTime,
    pub(crate) created: SystemTime,
}

#[allow(clippy::len_without_is_empty, reason = "as in `std::fs`")]
impl Metadata {
    /// Its kind.
    pub fn file_type(&self) -> FileType {
        self.kind
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.kind.is_file()
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.kind.is_dir()
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.kind.is_symlink()
    }

    /// Its length in bytes.
    pub fn len(&self) -> u64 {
        self.length
    }

    /// Its inode number, which its hard links share.
    pub fn ino(&self) -> u64 {
        self.number
    }

    /// How many hard links it has. It is 0 once the file has been removed.
    pub fn nlink(&self) -> u64 {
        self.links.into()
    }

    /// Its permission bits.
    pub fn permissions(&self) -> Permissions {
        self.permissions
    }

    /// When its contents last changed. On ext4 it is a whole second.
    pub fn modified(&self) -> SystemTime {
        self.modified
    }

    /// When it was made. On ext4 it is a whole second.
    pub fn created(&self) -> SystemTime {
        self.created
    }
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Space {
    /// All of it, with its own structures.
    pub total: u64,
    /// What is free.
    pub available: u64,
}
