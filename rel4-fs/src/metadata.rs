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
    /// A device, FIFO or socket which [`Metadata::mode`] tells apart. It cannot be opened.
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

/// The kind of a file, as the `S_IFMT` bits of a Unix mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ModeType(u8);

impl ModeType {
    const SHIFT: u32 = 12;
    pub const UNKNOWN: Self = Self(0);
    pub const FIFO: Self = Self(0o01);
    pub const CHAR_DEVICE: Self = Self(0o02);
    pub const DIR: Self = Self(0o04);
    pub const BLOCK_DEVICE: Self = Self(0o06);
    pub const FILE: Self = Self(0o10);
    pub const SYMLINK: Self = Self(0o12);
    pub const SOCKET: Self = Self(0o14);

    pub fn of_mode(mode: u32) -> Self {
        Self((mode >> Self::SHIFT & 0o17) as u8)
    }

    pub fn bits(self) -> u32 {
        u32::from(self.0) << Self::SHIFT
    }

    pub fn file_type(self) -> FileType {
        match self {
            Self::FILE => FileType::File,
            Self::DIR => FileType::Dir,
            Self::SYMLINK => FileType::Symlink,
            _ => FileType::Other,
        }
    }
}

/// A file's Unix permission bits. The server knows no users, so the only effect is that a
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
    pub(crate) mode_type: ModeType,
    pub(crate) length: u64,
    pub(crate) blocks: u64,
    pub(crate) number: u64,
    pub(crate) links: u16,
    pub(crate) permissions: Permissions,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) rdev: u32,
    pub(crate) accessed: SystemTime,
    pub(crate) modified: SystemTime,
    pub(crate) changed: SystemTime,
    pub(crate) created: SystemTime,
}

#[allow(clippy::len_without_is_empty, reason = "as in `std::fs`")]
impl Metadata {
    /// Its kind.
    pub fn file_type(&self) -> FileType {
        self.mode_type.file_type()
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        self.file_type().is_file()
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.file_type().is_dir()
    }

    /// Whether it is a symbolic link.
    pub fn is_symlink(&self) -> bool {
        self.file_type().is_symlink()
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

    /// Its Unix mode: the `S_IFMT` bits of its kind, and its permission bits.
    pub fn mode(&self) -> u32 {
        self.mode_type.bits() | self.permissions.mode()
    }

    /// Its owner.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// Its group.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// A device's number, as in Linux's `st_rdev`. It is 0 for other files.
    pub fn rdev(&self) -> u64 {
        self.rdev.into()
    }

    /// The room that it takes, in blocks of 512 bytes.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// Its time of access, which reading its contents does not change. On ext4 it is a whole second.
    pub fn accessed(&self) -> SystemTime {
        self.accessed
    }

    /// When its contents or its metadata last changed. On ext4 it is a whole second.
    pub fn changed(&self) -> SystemTime {
        self.changed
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

/// A change to a file's metadata. What is `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attributes {
    /// Its permission bits.
    pub permissions: Option<Permissions>,
    /// Its owner.
    pub uid: Option<u32>,
    /// Its group.
    pub gid: Option<u32>,
    /// Its time of access.
    pub accessed: Option<SystemTime>,
    /// When its contents last changed.
    pub modified: Option<SystemTime>,
}

impl Attributes {
    pub(crate) fn of_permissions(permissions: Permissions) -> Self {
        Self {
            permissions: Some(permissions),
            ..Self::default()
        }
    }
}

/// The size of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Space {
    /// All its bytes, with its own structures.
    pub total: u64,
    /// The bytes that are free.
    pub available: u64,
    /// How many files it can have, which is its number of inodes.
    pub files: u64,
    /// How many more files it can have.
    pub available_files: u64,
}
