//! What processes ask of the broker, as postcard messages.
//!
//! A request goes by `seL4_Call`, or through the thread's [`Page`] while its tasks go on.

mod child;
pub mod handle;

pub use child::{ChildRequest, Ending, MAX_MEMORY_GRANTS, MemoryGrant, Permission};
pub use handle::HandleRequest;

use crate::cap::message::Message;
use crate::cap::{Endpoint, process};
use crate::channel::{Caller, Options, Side};
use crate::{Error, Resource, Result};
use rel4_sys::extension::ring::{Control, Ring, Word};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

/// The root's process number.
pub const ROOT: u64 = 0;
/// Above any program that might spin, and below the root's fault monitor.
pub const BROKER_PRIORITY: u8 = 254;
/// Above the labels of faults, which arrive on the same endpoint.
pub const LABEL: usize = 0x100;
/// The most bytes in a server's name.
pub const MAX_NAME: usize = 64;

/// Refuses a server's name that is too long for a request.
pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME {
        return Err(Error::InvalidInput("a server's name has at most 64 bytes"));
    }
    Ok(())
}

/// Names a thread, a listener or a channel. None is used twice.
pub type Id = u64;

/// The badge of a process's messages. Bit 0 tells them from signals, whose badges never have it.
pub const fn badge(process: u64) -> usize {
    (process as usize) << 1 | 1
}

/// The badge of a process's doorbell, which says that its threads' pages have requests. Processes
/// share the bits.
pub const fn doorbell_badge(process: u64) -> usize {
    1 << (process % usize::BITS as u64)
}

/// An encoded request or answer.
pub type Words = [usize; WORDS];
pub const WORDS: usize = 16;

/// The memory that a thread shares with the broker, which answers its requests in order.
#[repr(C)]
pub struct Page {
    /// Changes after each of the broker's signals, so that a thread that never sleeps need not enter
    /// the kernel just to ask.
    pub signals: Word,
    /// How many events wait.
    pub events: Word,
    /// Changes when a server starts to listen while the thread waits for one.
    pub listens: Word,
    /// Whether the run's time is up. A vector cannot say so: any peer can signal it.
    pub time_is_up: Word,
    controls: [Control; 2],
    entries: [[[Word; WORDS]; Page::CAPACITY]; 2],
}

impl Page {
    pub const CAPACITY: usize = 8;

    /// # Safety
    /// A page of memory that is used for nothing else stays mapped at `address` while the result is
    /// in use.
    #[allow(unsafe_code)]
    pub unsafe fn at(address: usize) -> &'static Self {
        #[cfg(not(rel4_loom))]
        const {
            assert!(size_of::<Self>() <= rel4_sys::PAGE_SIZE)
        };
        // SAFETY: the page is large enough and aligned. It consists of atomics, so any content and any
        // concurrent write is valid.
        unsafe { &*(address as *const Self) }
    }

    pub fn requests(&self) -> Ring<'_, WORDS> {
        Ring::new(&self.controls[0], &self.entries[0])
    }

    pub fn answers(&self) -> Ring<'_, WORDS> {
        Ring::new(&self.controls[1], &self.entries[1])
    }
}

pub fn read(entry: &[Word; WORDS]) -> Words {
    entry.each_ref().map(Word::get)
}

pub fn write(entry: &[Word; WORDS], words: Words) {
    (entry.iter().zip(words)).for_each(|(word, value)| word.set(value));
}

/// Slots are those of the sender's CSpace. Each request is answered with the type in its comment,
/// or with `()`.
#[derive(Serialize, Deserialize)]
pub enum Request<'a> {
    /// `Id` of the thread. Maps its [`Page`] at `page`.
    Register {
        page: usize,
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
    /// Signals the thread when `time` reaches this. For kernels with no sleep call.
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
    /// Closes its channels too.
    Unlisten {
        listener: Id,
    },
    /// `Option<Offer>`. After `None`, the thread is signalled when any server starts to listen.
    Connect {
        thread: Id,
        name: &'a str,
        protocol: u64,
    },
    /// `Opened`. Maps the channel at `address`, with the peer's doorbell page after it, and fills
    /// the slots: the peer's notification for each of the two doorbells, and the CNode that
    /// capabilities pass through.
    Open {
        channel: Id,
        side: Side,
        address: usize,
        slots: [usize; 3],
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
    /// About the sender's children.
    Child(ChildRequest),
    /// The root's: has a thread report what it waits for. The reply is false past the last.
    Stall {
        nth: usize,
    },
    /// The root's: has a process's monitor show where its other threads are. The reply is as above.
    Inspect {
        nth: usize,
    },
    /// `bool`. It counts what the peer has asked for so far, answered or not.
    IsClosed {
        channel: Id,
        side: Side,
    },
    Handle(#[serde(borrow)] HandleRequest<'a>),
    /// Only by a call: answers what the thread's page holds.
    ServePage {
        thread: Id,
    },
}

/// A new channel, which the end that gets this must release.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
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
    /// Nobody can reach this listener any more.
    Unused {
        listener: Id,
    },
}

/// The errors that the broker can send.
#[derive(Serialize, Deserialize)]
pub enum Refusal {
    OutOf(Resource),
    Denied,
    NameInUse,
    VersionMismatch,
    Disconnected,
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
            Refusal::Disconnected => Self::Disconnected,
            Refusal::Invalid => Self::InvalidInput("the broker refused the request"),
        }
    }
}

pub fn encode(value: &impl Serialize) -> Words {
    let mut words = [0; WORDS];
    postcard::to_slice(value, words.as_mut_bytes()).expect("each request and answer fits");
    words
}

pub fn decode<'a, T: Deserialize<'a>>(words: &'a [usize]) -> Result<T> {
    postcard::from_bytes(words.as_bytes()).map_err(|_| Error::Encoding)
}

pub fn decode_answer<R: DeserializeOwned>(words: &[usize]) -> Result<R> {
    Ok(decode::<Result<R, Refusal>>(words)??)
}

pub fn message(words: &Words) -> Message {
    let mut message = Message::from_words(words).expect("16 words fit");
    message.label = LABEL;
    message
}

/// Asks the broker, and blocks this thread until it has answered.
pub fn call<R: DeserializeOwned>(request: &Request) -> Result<R> {
    call_on(process::broker(), request)
}

pub fn call_on<R: DeserializeOwned>(broker: Endpoint, request: &Request) -> Result<R> {
    let mut message = message(&encode(request));
    broker.call_blocking(&mut message);
    decode_answer(message.words())
}
