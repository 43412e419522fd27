//! The error replies. Where Redis has the same error, the text is that of Redis.

use alloc::collections::TryReserveError;
use alloc::string::String;

/// A result whose error is a reply to the client.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a command was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the texts say it")]
pub enum Error {
    #[error("ERR {0}")]
    Other(String),
    #[error("ERR Protocol error: {0}")]
    Protocol(String),
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR wrong number of arguments for '{0}' command")]
    Arity(&'static str),
    #[error("ERR value is not an integer or out of range")]
    NotAnInteger,
    #[error("ERR invalid expire time in '{0}' command")]
    ExpireTime(&'static str),
    #[error("ERR The ID specified in XADD is equal or smaller than the target stream top item")]
    StreamIdTooLow,
    #[error("WRONGTYPE Operation against a key holding the wrong kind of value")]
    WrongType,
    #[error("OOM command not allowed when used memory > 'maxmemory'.")]
    MaxMemory,
    #[error("OOM the server has no memory for this command now")]
    OutOfMemory,
    #[error("MISCONF Errors writing to the AOF file: No space left on device")]
    DiskFull,
    #[error("ERR the store ended before it replied: the command may or may not have taken effect")]
    StoreEnded,
}

impl Error {
    /// An `ERR` with this text.
    pub fn other(text: impl Into<String>) -> Self {
        Self::Other(text.into())
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OutOfMemory
    }
}
