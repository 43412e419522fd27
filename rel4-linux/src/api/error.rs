//! The crate's one error type.

use alloc::string::String;
use core::fmt;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why the server or a program could not do what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The program, or its interpreter, does not exist. The text names it.
    NotFound(String),
    /// The program cannot be run. The text says why.
    NotExecutable(String),
    /// A file server has failed, with this error of Linux's.
    Files(String),
    /// The program has closed its end of the pipe.
    BrokenPipe,
    /// The server has been shut down.
    ShutDown,
    /// An error of the SDK.
    System(rel4::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(text) | Self::NotExecutable(text) => f.write_str(text),
            Self::Files(error) => write!(f, "a file system cannot be read or written: {error}"),
            Self::BrokenPipe => f.write_str("the program has closed its input"),
            Self::ShutDown => f.write_str("the Linux server has been shut down"),
            Self::System(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for Error {}

impl From<rel4::Error> for Error {
    fn from(error: rel4::Error) -> Self {
        Self::System(error)
    }
}
