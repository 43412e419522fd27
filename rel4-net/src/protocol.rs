//! What an application and the stack tell each other, in calls, messages and a socket's pipes.

use crate::Error;
use crate::address::Packed;
use crate::ids::{Id, Ids};
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;
use rel4::ipc::{Caller, Message, SharedMemory};
use rel4::memory::Slot;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The name that the stack serves, for [`uses`](rel4::process::Builder::uses).
pub const SERVICE: &str = "net";
/// The most sockets of one process, of all kinds together.
pub const MAX_SOCKETS: usize = 512;
/// The most connections that wait for a listener to accept them.
pub const MAX_BACKLOG: usize = 128;
/// The most bytes in a datagram: what one Ethernet frame holds. Over IPv6 it is 20 fewer.
pub const MAX_DATAGRAM: usize = 1472;

/// An application, by the number of its connection to [`Control`].
pub type Owner = u64;

/// A secret number that gives its holder a detached stream, or a share of a listener.
pub type Token = u128;

/// The service under [`SERVICE`]. Raise its version with any change to this file or to the layout of
/// a window.
#[rel4::service(version = 4, capacity = 64, max_bytes = 4096)]
pub trait Control {
    /// The first call. The application makes the window's memory, so that it is charged for it.
    async fn attach(&self, caller: Caller, window: SharedMemory) -> rel4::Result<DataPath>;
    /// Opens a socket. Those that the caller has closed give up their ports and their room first.
    async fn open(&self, caller: Caller, open: Open) -> Result<Opened, OpenError>;
    /// Takes a stream out of the caller's window, with the bytes in its pipes.
    async fn detach(&self, caller: Caller, id: Id) -> Result<Token, OpenError>;
    /// The token with which others get a share of a listener's connections.
    async fn share(&self, caller: Caller, id: Id) -> Result<Token, OpenError>;
    /// Limits a UDP socket to one peer, and returns the address that it sends from.
    async fn connect_to(
        &self,
        caller: Caller,
        id: Id,
        peer: SocketAddr,
    ) -> Result<IpAddr, OpenError>;
    /// The stack's address and counters.
    async fn status(&self) -> Status;
    /// Its addresses of both versions.
    async fn addresses(&self) -> Vec<IpAddr>;
    /// The name servers that it knows.
    async fn dns_servers(&self) -> Vec<IpAddr>;
    /// Injects faults, if the stack allows that.
    async fn impair(&self, impairment: Impairment) -> rel4::Result<()>;
    /// Moves the stack from its device to a link on which the caller plays the other hosts, if the stack
    /// allows faults. The stack receives `frame`, and the result is the next one that it has sent.
    async fn tap(&self, frame: Option<Vec<u8>>) -> rel4::Result<Option<Vec<u8>>>;
    /// Resets the sockets that the application has left open.
    fn disconnected(&self, caller: Caller);
}

/// How an application tells the stack which sockets it has changed.
#[derive(Serialize, Deserialize)]
pub enum DataPath {
    /// With [`changes`] messages to [`CHANGES`], which the holder of the permit may connect to.
    Channel {
        owner: Owner,
        permit: PermitClient,
        /// That of a stream which sets none.
        timeout: Duration,
    },
    /// With blocking calls to this endpoint.
    Endpoint(Slot),
}

/// The name of the raw server for [`changes`] messages. It is no service, since a service has no
/// one-way messages, and allocates for each call that waits.
pub const CHANGES: &str = "net-changes";

/// Only a service's client can carry the permission to use a name to another process. This one's
/// carries that for [`CHANGES`], so that an application needs only [`SERVICE`] from its parent.
#[rel4::service(capacity = 2, max_bytes = 4096)]
pub trait Permit {
    /// A service must have a method.
    async fn unused(&self);
}

/// Names the sockets that the application has changed. If it is a call, the reply comes when the stack
/// has changed some, and has the words of their set.
pub fn changes(owner: Owner, ids: &Ids) -> Message {
    let mut words = [owner as usize; 1 + Ids::WORDS];
    words[1..].copy_from_slice(ids.words());
    Message::from_words(&words).expect("a set fits a message")
}

/// The reverse of [`changes`].
pub fn read_changes(message: &Message) -> Option<(Owner, Ids)> {
    let (&owner, ids) = message.words().split_first()?;
    Some((owner as Owner, Ids::from_words(ids)))
}

/// The labels of a blocking call, whose one word names a changed socket. They say when to reply.
pub mod until {
    pub const NOW: usize = 0;
    /// When there is something to read, or never will be.
    pub const READABLE: usize = 1;
    /// When the stack has taken all that was written, or never will.
    pub const TAKEN: usize = 2;
    /// The label of a reply about a socket that is not the caller's.
    pub const UNKNOWN: usize = 3;
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Open {
    Listener { local: SocketAddr, backlog: usize },
    Stream { peer: SocketAddr },
    Datagrams { local: SocketAddr },
    Detached(Token),
    Shared(Token),
    StreamFrom { local: SocketAddr, peer: SocketAddr },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opened {
    pub id: Id,
    pub local: SocketAddr,
    /// For a socket that has none, its own address again.
    pub peer: SocketAddr,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum OpenError {
    PortInUse,
    OutOfSockets,
    Unaddressable,
    NotAttached,
    /// No such socket is the caller's, or no socket has the token.
    Unknown,
    /// The process has no room in the stack for the bytes in a stream's large ring. It can be detached after a flush.
    TooMuchUnsent,
}

impl From<OpenError> for Error {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::PortInUse => Self::PortInUse,
            OpenError::OutOfSockets => Self::OutOfSockets,
            OpenError::TooMuchUnsent => rel4::Error::OutOf(rel4::Resource::Memory).into(),
            OpenError::Unaddressable => Self::Unaddressable,
            OpenError::NotAttached => rel4::Error::Denied.into(),
            OpenError::Unknown => rel4::Error::NotFound(
                "socket to attach: it has been taken or closed, or its stack has ended",
            )
            .into(),
        }
    }
}

/// The stack's state, and its counts since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its IPv4 address, unless its DHCP lease has run out.
    pub address: Option<Ipv4Addr>,
    /// The sockets of all applications, without closed ones that give way to new ones.
    pub sockets: usize,
    /// Frames from the device.
    pub received: u64,
    /// Frames to the device.
    pub sent: u64,
    /// The device's interrupts.
    pub interrupts: u64,
    /// How often the driver has notified the device.
    pub kicks: u64,
    /// Frames that an [`Impairment`] has dropped.
    pub dropped: u64,
    /// Frames that it has held back.
    pub delayed: u64,
}

/// Faults for the stack to inject between itself and the device, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Impairment {
    pub(crate) loss: u8,
    pub(crate) reordering: u8,
}

impl Impairment {
    /// No faults.
    pub const NONE: Self = Self {
        loss: 0,
        reordering: 0,
    };

    /// Drops this share of the frames.
    pub const fn loss(mut self, percent: u8) -> Self {
        self.loss = percent;
        self
    }

    /// Holds this share of the others back for 5 ms.
    pub const fn reordering(mut self, percent: u8) -> Self {
        self.reordering = percent;
        self
    }
}

bitflags::bitflags! {
    /// What each end says about a socket. A flag is never lowered, and follows the bytes before it.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        /// From either end: the stream has no more bytes, and ended well.
        const FINISHED = 1;
        /// From the application: it will not touch the socket again.
        const CLOSED = 1 << 1;
        /// From the application: reset the connection.
        const ABORTED = 1 << 2;
        /// The rest come from the stack.
        const CONNECTED = 1 << 3;
        /// No more bytes will come.
        const ENDED = 1 << 4;
        const REFUSED = 1 << 5;
        const RESET = 1 << 6;
        const TIMED_OUT = 1 << 7;
        const FAILED = Self::REFUSED.bits() | Self::RESET.bits() | Self::TIMED_OUT.bits();
    }
}

/// A listener's pipe holds the [`Id`] of each new connection, as this.
pub type Announcement = u16;

/// The first bytes in the pipe of a connection that a listener announces.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Endpoints {
    pub local: Packed,
    pub peer: Packed,
}

/// In a UDP socket's pipe, the head of a datagram.
#[derive(Clone, Copy, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Record {
    peer: Packed,
    length: u16,
    /// If not 0, this is no datagram: the peer has refused one.
    refusal: u16,
}

impl Record {
    pub const BYTES: usize = size_of::<Self>();

    pub fn new(peer: SocketAddr, length: usize) -> Self {
        Self {
            peer: peer.into(),
            length: length as u16,
            refusal: 0,
        }
    }

    pub fn refusal(peer: SocketAddr) -> Self {
        Self {
            refusal: 1,
            ..Self::new(peer, 0)
        }
    }

    pub fn peer(self) -> SocketAddr {
        self.peer.into()
    }

    pub fn length(self) -> usize {
        self.length.into()
    }

    pub fn is_refusal(self) -> bool {
        self.refusal != 0
    }
}
