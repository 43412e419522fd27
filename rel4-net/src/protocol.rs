//! What an application and the stack tell each other, in messages and in a socket's pipes.

use crate::ids::Id;
use crate::{Error, Result};
use core::net::{Ipv4Addr, SocketAddrV4};
use rel4::ipc::{Client, Message};
use serde::de::DeserializeOwned;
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

/// Changes with anything in this file or in the layout of a window.
pub const VERSION: u64 = 1;

/// The labels of a channel's messages.
pub mod label {
    /// The first call. It and its reply each carry one half of the window.
    pub const ATTACH: u32 = 1;
    /// The same for a blocking application, whose reply also carries an endpoint.
    pub const ATTACH_BLOCKING: u32 = 2;
    /// A [`Command`](super::Command).
    pub const COMMAND: u32 = 3;
    /// Names the sockets that the application has changed. If it is a call, the reply comes when the
    /// stack has changed some, and names those.
    pub const CHANGED: u32 = 4;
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
pub enum Command {
    /// Answered with [`Opened`].
    Open(Open),
    /// Answered with [`Status`].
    Status,
    Impair(Impairment),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opened {
    pub id: Id,
    pub port: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Refusal {
    PortInUse,
    OutOfSockets,
    Unaddressable,
    Denied,
}

impl Command {
    pub async fn call<T: DeserializeOwned>(self, client: &Client) -> Result<T> {
        let mut message = encode(&self);
        message.label = label::COMMAND;
        client.call(&mut message).await?;
        let answer: Result<T, Refusal> = decode(&message)?;
        answer.map_err(|refusal| match refusal {
            Refusal::PortInUse => Error::PortInUse,
            Refusal::OutOfSockets => Error::OutOfSockets,
            Refusal::Unaddressable => Error::Unaddressable,
            Refusal::Denied => rel4::Error::Denied.into(),
        })
    }
}

pub fn encode(value: &impl Serialize) -> Message {
    let mut bytes = [0; Message::MAX_BYTES];
    let bytes = postcard::to_slice(value, &mut bytes).expect("commands and answers are short");
    Message::from_bytes(bytes).expect("they fit in a message")
}

pub fn decode<T: DeserializeOwned>(message: &Message) -> rel4::Result<T> {
    postcard::from_bytes(message.bytes()).map_err(|_| rel4::Error::Encoding)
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
