//! The crate's one error type.

use core::fmt;
use embedded_io_async::ErrorKind;
use serde::{Deserialize, Serialize};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why an operation on files failed. Where `std::io::ErrorKind` has the case, it has its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The file, or a directory on the way to it, does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The path needs a directory where there is another kind of file.
    NotADirectory,
    /// The operation is not for directories.
    IsADirectory,
    /// The directory still has entries.
    DirectoryNotEmpty,
    /// A `..`, in the path or in a link on it, leads out of the [`Dir`](crate::Dir).
    OutsideDirectory,
    /// The path has more than 40 symbolic links on it.
    FilesystemLoop,
    /// The path is over 4,096 bytes, or has a name of over 255 bytes or a zero byte.
    InvalidFilename,
    /// The file is read-only or was not opened for this, or the process may not do it.
    PermissionDenied,
    /// The disk, or this process's directory, is read-only.
    ReadOnlyFilesystem,
    /// The file system has no room for more data or more files.
    StorageFull,
    /// The file would be longer than the file system allows.
    FileTooLarge,
    /// The file has as many hard links as it can.
    TooManyLinks,
    /// This process has as many files open as it can. Close some and try again.
    TooManyOpenFiles,
    /// The file ended before the buffer was full.
    UnexpectedEof,
    /// The bytes are not UTF-8.
    InvalidData,
    /// The disk has a feature, or the file is of a kind, that the server does not support.
    Unsupported,
    /// The disk does not hold a sound ext4 file system. The server's log has the details.
    Damaged,
    /// The disk failed to read or write. After a failed write, every change fails.
    Io,
    /// The file system has been [shut down](crate::Dir::shut_down).
    ShutDown,
    /// The server or the driver has ended. After a restart, [connect](crate::Dir::connect) again.
    Disconnected,
    /// Any other error of the SDK, such as `InvalidInput`.
    System(rel4::Error),
}

impl Error {
    pub(crate) const OUT_OF_MEMORY: Self = Self::System(rel4::Error::OutOf(rel4::Resource::Memory));
    pub(crate) const INTO_ITSELF: Self = Self::invalid("a directory cannot be moved into itself");

    pub(crate) const fn invalid(reason: &'static str) -> Self {
        Self::System(rel4::Error::InvalidInput(reason))
    }
}

/// Fails without waiting. It draws on the task's budget, so that a time-out ends a loop of failures.
pub(crate) async fn fail<T>(error: Error) -> Result<T> {
    rel4::task::consume_budget().await;
    Err(error)
}

/// The outcome of a check, whose error is given as by [`fail`].
pub(crate) async fn passed<T>(checked: Result<T>) -> Result<T> {
    match checked {
        Err(error) => fail(error).await,
        value => value,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotFound => "no such file or directory",
            Self::AlreadyExists => "the file exists already",
            Self::NotADirectory => "not a directory",
            Self::IsADirectory => "the file is a directory",
            Self::DirectoryNotEmpty => "the directory is not empty",
            Self::OutsideDirectory => "the path leads out of the directory",
            Self::FilesystemLoop => "the path has over 40 symbolic links on it",
            Self::InvalidFilename => {
                "a path has at most 4,096 bytes, names of at most 255, and no zero byte"
            }
            Self::PermissionDenied => "permission denied",
            Self::ReadOnlyFilesystem => "the disk or the directory is read-only",
            Self::StorageFull => "the file system is full: it has no room for more data, or no inode for another file",
            Self::FileTooLarge => "the file would be too large",
            Self::TooManyLinks => "the file has too many links",
            Self::TooManyOpenFiles => "the process has too many open files",
            Self::UnexpectedEof => "the file ended before the buffer was full",
            Self::InvalidData => "the bytes are not UTF-8",
            Self::Unsupported => {
                "the file server does not support this ext4 feature or kind of file"
            }
            Self::Damaged => {
                "the disk is damaged or holds no ext4 file system: check it with e2fsck"
            }
            Self::Io => "the disk failed to read or write",
            Self::ShutDown => "the file system has been shut down",
            Self::Disconnected => "the file server or the disk's driver is gone",
            Self::System(error) => return error.fmt(f),
        })
    }
}

impl core::error::Error for Error {}

impl From<rel4::Error> for Error {
    fn from(error: rel4::Error) -> Self {
        match error {
            // Our servers drop a request only when they end.
            rel4::Error::Disconnected | rel4::Error::Unanswered => Self::Disconnected,
            error => Self::System(error),
        }
    }
}

impl embedded_io_async::Error for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NotFound => ErrorKind::NotFound,
            Self::AlreadyExists => ErrorKind::AlreadyExists,
            Self::OutsideDirectory | Self::PermissionDenied | Self::ReadOnlyFilesystem => {
                ErrorKind::PermissionDenied
            }
            Self::InvalidFilename | Self::System(rel4::Error::InvalidInput(_)) => {
                ErrorKind::InvalidInput
            }
            Self::InvalidData | Self::Damaged => ErrorKind::InvalidData,
            Self::Unsupported => ErrorKind::Unsupported,
            Self::ShutDown | Self::Disconnected => ErrorKind::NotConnected,
            _ => ErrorKind::Other,
        }
    }
}
