//! The crate's one error type.

use alloc::string::FromUtf8Error;
use core::fmt;
use embedded_io_async::ErrorKind;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a read or a write failed. It converts to [`rel4::Error`], so `?` works in a `main` that returns that.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The line is not UTF-8. This has its bytes, and the next read starts after it.
    NotUtf8(FromUtf8Error),
    /// The line is longer than [`MAX_LINE`](crate::MAX_LINE). It is still there for `read`.
    LineTooLong,
    /// The tool cannot read its standard input, and has printed why.
    Unreadable,
    /// The reader of the tool's output has gone, as at the end of a pipe.
    Closed,
    /// The tool cannot write its output or set its terminal, and has printed why.
    Unwritable,
    /// An error of the SDK.
    System(rel4::Error),
}

impl Error {
    fn cause(&self) -> Result<&'static str, rel4::Error> {
        match self {
            Self::NotUtf8(_) => Ok("a line of the input is not UTF-8"),
            Self::LineTooLong => Ok("a line of the input is longer than 1 MiB"),
            Self::Unreadable => Ok("the tool cannot read its standard input"),
            Self::Closed => Ok("the reader of the tool's output has gone"),
            Self::Unwritable => Ok("the tool cannot write its output"),
            Self::System(error) => Err(*error),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause() {
            Ok(text) => f.write_str(text),
            Err(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for Error {}

impl From<rel4::Error> for Error {
    fn from(error: rel4::Error) -> Self {
        Self::System(error)
    }
}

impl From<Error> for rel4::Error {
    fn from(error: Error) -> Self {
        (error.cause()).map_or_else(|system| system, Self::InvalidInput)
    }
}

impl embedded_io_async::Error for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NotUtf8(_) | Self::LineTooLong => ErrorKind::InvalidData,
            Self::Closed => ErrorKind::BrokenPipe,
            Self::Unreadable | Self::Unwritable | Self::System(_) => ErrorKind::Other,
        }
    }
}
