//! The SDK's one error type.

use super::explain::{details_of, with_details};
use super::identity;
use alloc::collections::TryReserveError;
use core::fmt;
use rel4_executor::{Aborted, Elapsed};
use rel4_sys::error::KernelError;

pub use rel4_sys::protocol::resource::Resource;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The kernel refused an invocation.
    Kernel(KernelError),
    /// This resource has run out. Free some and try again.
    OutOf(Resource),
    /// An argument is not valid, for the reason given.
    InvalidInput(&'static str),
    /// The program, grant or device of the given kind does not exist. The message names it.
    NotFound(&'static str),
    /// This process is not allowed to do that. A warning in the log says what it lacks.
    Denied,
    /// Another server already listens under this name.
    NameInUse,
    /// Client and server were built for different services, or from different versions of one.
    VersionMismatch,
    /// The peer has exited, closed the channel, or broken its rules.
    Disconnected,
    /// The server dropped the request without answering it.
    Unanswered,
    /// A message is longer than the limit. Nothing was sent.
    TooLarge {
        /// Its size in bytes.
        size: usize,
        /// The limit in bytes.
        limit: usize,
    },
    /// A service's arguments or result could not be encoded or decoded.
    Encoding,
    /// A [`timeout`](crate::time::timeout) ran out.
    TimedOut,
    /// The task was aborted.
    Aborted,
    /// A capability or a path has outlived its owner, or its slot has been filled again. Nothing was done.
    Stale,
    /// A mapped page cannot be accessed: its frame has been revoked, or is read-only.
    Inaccessible,
}

impl Error {
    /// `NotFound(kind)`, with `message` for its message.
    pub(crate) fn not_found(kind: &'static str, message: fmt::Arguments) -> Self {
        Self::NotFound(with_details(kind, message))
    }
}

/// How a child gets more of it, as the end of a message.
fn cure(resource: Resource) -> impl fmt::Display {
    fmt::from_fn(move |f| match (resource, identity::get().budget) {
        // A child's slots are in proportion to its memory.
        (Resource::Memory | Resource::Slots, Some(bytes)) => write!(
            f,
            " (this process has a budget of {} KiB, which its parent sets with `.memory(bytes)`)",
            bytes >> 10
        ),
        _ => Ok(()),
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(error) => error.fmt(f),
            Self::OutOf(resource) => write!(f, "out of {resource}{}", cure(*resource)),
            Self::InvalidInput(reason) => f.write_str(details_of(reason).unwrap_or(reason)),
            Self::NotFound(what) => match details_of(what) {
                Some(details) => f.write_str(details),
                None => write!(f, "no such {what}"),
            },
            Self::Denied => f.write_str("permission denied"),
            Self::NameInUse => f.write_str("another server listens under this name"),
            Self::VersionMismatch => {
                f.write_str("client and server were built for different services, or from different versions of the service")
            }
            Self::Disconnected => f.write_str("the peer is gone"),
            Self::Unanswered => f.write_str("the server dropped the request"),
            Self::TooLarge { size, limit } => {
                write!(f, "a message of {size} bytes is over the limit of {limit}")
            }
            Self::Encoding => f.write_str("a message could not be encoded or decoded"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Aborted => f.write_str("the task was aborted"),
            Self::Stale => f.write_str(
                "the capability is stale: its `Owned` or `Slot` was dropped, or its slot was refilled",
            ),
            Self::Inaccessible => f.write_str("the page's frame has been revoked, or is read-only"),
        }
    }
}

/// As if derived, but with the details, so that `unwrap` shows them too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let full = |summary| details_of(summary).unwrap_or(summary);
        match self {
            Self::Kernel(error) => write!(f, "Kernel({error:?})"),
            Self::OutOf(resource) => write!(f, "OutOf({resource:?})"),
            Self::InvalidInput(reason) => write!(f, "InvalidInput({:?})", full(reason)),
            Self::NotFound(what) => write!(f, "NotFound({:?})", full(what)),
            Self::Denied => f.write_str("Denied"),
            Self::NameInUse => f.write_str("NameInUse"),
            Self::VersionMismatch => f.write_str("VersionMismatch"),
            Self::Disconnected => f.write_str("Disconnected"),
            Self::Unanswered => f.write_str("Unanswered"),
            Self::TooLarge { size, limit } => {
                write!(f, "TooLarge {{ size: {size}, limit: {limit} }}")
            }
            Self::Encoding => f.write_str("Encoding"),
            Self::TimedOut => f.write_str("TimedOut"),
            Self::Aborted => f.write_str("Aborted"),
            Self::Stale => f.write_str("Stale"),
            Self::Inaccessible => f.write_str("Inaccessible"),
        }
    }
}

impl core::error::Error for Error {}

impl From<KernelError> for Error {
    fn from(error: KernelError) -> Self {
        Self::Kernel(error)
    }
}

impl From<Elapsed> for Error {
    fn from(_: Elapsed) -> Self {
        Self::TimedOut
    }
}

impl From<Aborted> for Error {
    fn from(_: Aborted) -> Self {
        Self::Aborted
    }
}

/// Refuses a message of `size` bytes that is over `limit`.
#[inline]
pub(crate) fn check_size(size: usize, limit: usize) -> Result<()> {
    if size > limit {
        return Err(Error::TooLarge { size, limit });
    }
    Ok(())
}

pub(crate) fn no_heap(_: TryReserveError) -> Error {
    Error::OutOf(Resource::Memory)
}
