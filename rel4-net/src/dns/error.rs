//! Why a lookup failed.

use core::fmt;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a lookup failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The text is no name, for the reason given. No server was asked.
    InvalidName(&'static str),
    /// The name does not exist.
    NotFound,
    /// The name exists, but has no record of the kind that was asked for.
    NoRecord,
    /// Its CNAME records form a loop, or a chain of over 8.
    TooManyAliases,
    /// There is no server to ask.
    NoServers,
    /// No server has answered.
    TimedOut,
    /// A server has answered with this response code, such as 2 for a failure or 5 for a refusal.
    Server(u8),
    /// A server's reply is malformed, or only refers to other servers.
    BadReply,
    /// An error of a socket or of the SDK.
    Network(crate::Error),
    /// The buffer that was given to `embedded_nal_async::Dns` is too short for the name.
    BufferTooShort,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidName(reason) => return write!(f, "not a host name: {reason}"),
            Self::NotFound => "the name does not exist",
            Self::NoRecord => "the name has no record of this kind",
            Self::TooManyAliases => "the name's CNAME records form a loop, or too long a chain",
            Self::NoServers => {
                "there is no DNS server: give one to the stack with `.dns_server(address)`"
            }
            Self::TimedOut => "no DNS server answers",
            Self::Server(2) => "the DNS server has failed",
            Self::Server(5) => "the DNS server refuses the query",
            Self::Server(code) => return write!(f, "the DNS server answers with error {code}"),
            Self::BadReply => "the DNS server's reply is malformed, or only a referral",
            Self::Network(error) => return error.fmt(f),
            Self::BufferTooShort => "the buffer is too short for the name",
        })
    }
}

impl core::error::Error for Error {}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Network(error)
    }
}

impl From<rel4::Error> for Error {
    fn from(error: rel4::Error) -> Self {
        match error {
            rel4::Error::TimedOut => Self::TimedOut,
            other => Self::Network(other.into()),
        }
    }
}
