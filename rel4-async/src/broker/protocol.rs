//! What processes ask of the broker, by `seL4_Call` with a postcard message.

use crate::ipc::{Caller, Options};
use crate::sel4::Message;
use crate::{Error, Resource, Result};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

/// Above the labels of faults, which arrive on the same endpoint.
pub const LABEL: usize = 0x100;
/// The most bytes in a server's name.
pub const MAX_NAME: usize = 64;

/// Names a thread, a listener or a channel. None is used twice.
pub type Id = u64;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Client,
    Server,
}

/// Slots are those of the sender's CSpace. Each request is answered with the type in its comment,
/// or with `()`.
#[derive(Serialize, Deserialize)]
pub enum Request<'a> {
    /// `Id` of the thread. Maps a read-only page at `news`, whose first 32 bits change after each
    /// of the broker's signals to the thread.
    Register {
        news: usize,
        notification: usize,
        doorbell: Option<usize>,
        core: usize,
    },
    Unregister {
        thread: Id,
    },
    /// `Option<Event>`.
    NextEvent {
        thread: Id,
    },
    /// Rings the thread when `time` reaches this. For kernels with no sleep call.
    Alarm {
        thread: Id,
        deadline: u64,
    },
    /// `Id` of the listener.
    Listen {
        thread: Id,
        name: &'a str,
        options: Options,
    },
    Unlisten {
        listener: Id,
    },
    /// `Option<Offer>`. After `None`, the thread is rung when any server starts to listen.
    Connect {
        thread: Id,
        name: &'a str,
        protocol: u64,
    },
    /// `Opened`. Maps the channel at `address`, with the peer's doorbell page after it, and fills
    /// two slots: the peer's notification, and the CNode that capabilities pass through.
    Open {
        channel: Id,
        side: Side,
        address: usize,
        first_slot: usize,
    },
    /// Tells the peer that this end is done.
    Close {
        channel: Id,
        side: Side,
    },
    /// Closes, and unmaps this end.
    Release {
        channel: Id,
        side: Side,
    },
    /// Never answered.
    Exit {
        status: u8,
    },
    /// The root's: starts the processes that it has loaded.
    Adopt,
    /// The root's.
    Kill {
        process: u64,
    },
    /// The root's: has a thread report what it waits for. The reply is false past the last.
    Stall {
        nth: usize,
    },
    /// The root's: has a process's monitor show where its other threads are. The reply is as above.
    Inspect {
        nth: usize,
    },
}

/// A new channel, which the end that gets this must release.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Offer {
    pub channel: Id,
    pub options: Options,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Opened {
    pub closed: bool,
    pub peer_is_remote: bool,
    pub has_doorbell_page: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Event {
    Client {
        listener: Id,
        offer: Offer,
        caller: Caller,
    },
    Closed {
        channel: Id,
        side: Side,
    },
}

/// The errors that the broker can send.
#[derive(Serialize, Deserialize)]
pub enum Refusal {
    OutOf(Resource),
    Denied,
    NameInUse,
    VersionMismatch,
    Invalid,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::OutOf(resource) => Self::OutOf(resource),
            _ => Self::Invalid,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::OutOf(resource) => Self::OutOf(resource),
            Refusal::Denied => Self::Denied,
            Refusal::NameInUse => Self::NameInUse,
            Refusal::VersionMismatch => Self::VersionMismatch,
            Refusal::Invalid => Self::InvalidInput("the broker refused the request"),
        }
    }
}

pub fn encode(value: &impl Serialize) -> Result<Message> {
    let mut words = [0usize; 16];
    let length = postcard::to_slice(value, words.as_mut_bytes())
        .map_err(|_| Error::Encoding)?
        .len();
    let mut message = Message::new();
    message.label = LABEL;
    message.set_words(&words[..length.div_ceil(size_of::<usize>())])?;
    Ok(message)
}

pub fn decode<'a, T: Deserialize<'a>>(message: &'a Message) -> Result<T> {
    let value =
        (message.label == LABEL).then(|| postcard::from_bytes(message.words().as_bytes()).ok());
    value.flatten().ok_or(Error::Encoding)
}
