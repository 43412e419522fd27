//! What an application and the stack tell each other, in calls, messages and a socket's pipes.

use crate::Error;
use crate::ids::{Id, Ids};
use core::net::{Ipv4Addr, SocketAddrV4};
use rel4::ipc::{Caller, Message, SharedMemory};
use rel4::memory::Slot;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The name that the stack serves, for [`uses`](rel4::process::Builder::uses).
pub const SERVICE: &str = "net";
/// The most sockets of a stack, of all kinds and applications together.
pub const MAX_SOCKETS: usize = 512;
/// The most connections that wait for a listener to accept them.
pub const MAX_BACKLOG: usize = 128;
/// The most bytes in a datagram: what one Ethernet frame holds.
pub const MAX_DATAGRAM: usize = 1472;

/// An application, by the number of its connection to [`Control`].
pub type Owner = u64;

/// The service under [`SERVICE`]. Raise its version with any change to this file or to the layout of
/// a window.
#[rel4::service(version = 2, capacity = 64, max_bytes = 4096)]
pub trait Control {
    /// The first call. The application makes the window's memory, so that it is charged for it.
    async fn attach(&self, caller: Caller, window: SharedMemory) -> rel4::Result<DataPath>;
    /// Opens a socket. Those that the caller has closed give up their ports and their room first.
    async fn open(&self, caller: Caller, open: Open) -> Result<Opened, OpenError>;
    /// The stack's address and counters.
    async fn status(&self) -> Status;
    /// Injects faults, if the stack allows that.
    async fn impair(&self, impairment: Impairment) -> rel4::Result<()>;
    /// Resets the sockets that the application has left open.
    fn disconnected(&self, caller: Caller);
}

/// How an application tells the stack which sockets it has changed.
#[derive(Serialize, Deserialize)]
pub enum DataPath {
    /// With [`changes`] messages to [`CHANGES`], which the holder of the permit may connect to.
    Channel { owner: Owner, permit: PermitClient },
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
    Listener { port: u16, backlog: usize },
    Stream { peer: SocketAddrV4 },
    Datagrams { port: u16 },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opened {
    pub id: Id,
    pub port: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum OpenError {
    PortInUse,
    OutOfSockets,
    Unaddressable,
    NotAttached,
}

impl From<OpenError> for Error {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::PortInUse => Self::PortInUse,
            OpenError::OutOfSockets => Self::OutOfSockets,
            OpenError::Unaddressable => Self::Unaddressable,
            OpenError::NotAttached => rel4::Error::Denied.into(),
        }
    }
}

/// The stack's state, and its counts since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// Its address, unless its DHCP lease has run out.
    pub address: Option<Ipv4Addr>,
    /// The sockets of all applications, without closed ones in `TIME-WAIT`.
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
    pub struct Flags: usize {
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

/// In a listener's pipe, a connection. In a UDP socket's, the head of a datagram.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Record {
    address: [u8; 4],
    port: u16,
    value: u16,
}

impl Record {
    pub const BYTES: usize = size_of::<Self>();

    pub fn new(peer: SocketAddrV4, value: usize) -> Self {
        Self {
            address: peer.ip().octets(),
            port: peer.port(),
            value: value as u16,
        }
    }

    pub fn peer(self) -> SocketAddrV4 {
        SocketAddrV4::new(self.address.into(), self.port)
    }

    /// The connection's socket, or the datagram's length.
    pub fn value(self) -> usize {
        self.value.into()
    }
}
