//! The crate's one error type.

use core::fmt;
use embedded_io_async::ErrorKind;
use rel4::task::consume_budget;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a network operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// Another socket has this port.
    PortInUse,
    /// The process has as many sockets as the stack gives it. Close some and try again.
    OutOfSockets,
    /// The address or port cannot be sent to, or bound.
    Unaddressable,
    /// Nothing listens at the peer's port.
    Refused,
    /// The peer has reset the connection.
    Reset,
    /// The peer has been silent for the stream's [time-out](crate::TcpStream::set_timeout).
    TimedOut,
    /// This end has been shut down for writing.
    ShutDown,
    /// A method whose name starts with `try_` would have had to wait.
    WouldBlock,
    /// The UDP socket has no peer: [`connect`](crate::UdpSocket::connect) gives it one.
    NotConnected,
    /// An error of the SDK. Once the stack's process is gone, it is `Disconnected`.
    System(rel4::Error),
}

impl Error {
    pub(crate) const WRONG_KIND_OF_STACK: Self = Self::invalid(
        "a stack serves blocking sockets if it was started for them, and else async ones",
    );

    pub(crate) const fn invalid(reason: &'static str) -> Self {
        Self::System(rel4::Error::InvalidInput(reason))
    }
}

/// Fails without waiting. It draws on the task's budget, so that a time-out ends a loop of failures.
pub(crate) async fn fail<T>(error: impl Into<Error>) -> Result<T> {
    consume_budget().await;
    Err(error.into())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PortInUse => "the port is in use",
            Self::OutOfSockets => "the network stack is out of sockets",
            Self::Unaddressable => "the address cannot be sent to or bound",
            Self::Refused => "the connection was refused",
            Self::Reset => "the peer reset the connection",
            Self::TimedOut => "the peer does not answer",
            Self::ShutDown => "the connection is shut down for writing",
            Self::WouldBlock => "the socket is not ready",
            Self::NotConnected => "the socket has no peer",
            Self::System(rel4::Error::Disconnected) => "the network stack is gone",
            Self::System(error) => return error.fmt(f),
        })
    }
}

impl core::error::Error for Error {}

impl From<rel4::Error> for Error {
    fn from(error: rel4::Error) -> Self {
        Self::System(error)
    }
}

impl embedded_io_async::Error for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::PortInUse => ErrorKind::AddrInUse,
            Self::OutOfSockets => ErrorKind::OutOfMemory,
            Self::Unaddressable => ErrorKind::AddrNotAvailable,
            Self::Refused => ErrorKind::ConnectionRefused,
            Self::Reset => ErrorKind::ConnectionReset,
            Self::TimedOut => ErrorKind::TimedOut,
            Self::ShutDown => ErrorKind::BrokenPipe,
            Self::NotConnected => ErrorKind::NotConnected,
            Self::WouldBlock | Self::System(_) => ErrorKind::Other,
        }
    }
}
