//! What processes ask of the broker, as postcard messages.
//!
//! A request goes by `seL4_Call`, or through the thread's [`Page`]. Its answer is a
//! `Result<T, Refusal>`.
#![allow(missing_docs, reason = "a message's comment covers its fields")]

use super::channel::{Options, Side};
use super::resource::Resource;
use crate::extension::ring::{Control, Ring, Word};
use core::num::NonZeroU16;
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

/// Above the labels of faults, which arrive on the same endpoint.
pub const LABEL: usize = 0x100;
/// The most bytes in a server's name.
pub const MAX_NAME: usize = 64;

/// The bits in the badges with which the broker, and the peers of channels, signal a thread.
pub const SIGNAL_BADGES: usize = 0xffff_fffe;

/// Names a thread, a listener or a channel. None is used twice.
pub type Id = u64;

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
            assert!(size_of::<Self>() <= crate::PAGE_SIZE)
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
/// or with `()`. `Child` is the SDK's type for requests about children, which needs a heap.
#[derive(Serialize, Deserialize)]
pub enum Request<'a, Child> {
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
    Child(Child),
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

/// Each is answered with the type in its comment, or with `()`. `side` is the sender of a transfer.
#[derive(Serialize, Deserialize)]
pub enum HandleRequest<'a> {
    /// `Id` of the handle.
    CreateMemory { bytes: usize },
    /// `Id` of the mapping's handle.
    Map {
        memory: Id,
        address: usize,
        is_writable: bool,
    },
    /// `Id` of a listener that has no name of its own, and that of a handle for connecting to it.
    Listen { thread: Id, options: Options },
    /// `Option<Item>`: the shared memory that the parent has granted under this name.
    Granted { name: &'a str },
    /// It may come twice.
    Drop { handle: Id },
    /// The ticket. Adds to a transfer, which is a new one if there is no ticket yet.
    Put {
        channel: Id,
        side: Side,
        ticket: Option<NonZeroU16>,
        #[serde(borrow)]
        source: Source<'a>,
    },
    /// `Item`, and whether there are more. A capability goes to `slot`.
    Take {
        channel: Id,
        side: Side,
        ticket: NonZeroU16,
        slot: usize,
    },
    /// Ends a transfer, from either end.
    Discard {
        channel: Id,
        side: Side,
        ticket: NonZeroU16,
    },
}

/// What is put in a transfer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Source<'a> {
    /// It is moved out of this slot.
    Capability(usize),
    /// The same right as this handle's, and for memory at most this access.
    Handle { handle: Id, is_writable: bool },
    /// The right to connect to this name.
    Server(&'a str),
}

/// Who sent a request. The broker says so, and no client can forge it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub struct Caller {
    /// The process's number, as `Child::id` gives it; 0 for the root. None is used twice.
    pub process: u64,
    /// The badge that its parent gave it with `Builder::badge`.
    pub badge: u64,
    /// The channel's number. None is used twice. All three are 0 for a call with no channel.
    pub connection: u64,
}

/// It is no method, since [`Caller`] is a public type of the SDK.
pub fn caller(process: u64, badge: u64, connection: u64) -> Caller {
    Caller {
        process,
        badge,
        connection,
    }
}

pub fn encode(value: &impl Serialize) -> Words {
    let mut words = [0; WORDS];
    postcard::to_slice(value, words.as_mut_bytes()).expect("each request and answer fits");
    words
}

pub fn decode<'a, T: Deserialize<'a>>(words: &'a [usize]) -> Option<T> {
    postcard::from_bytes(words.as_bytes()).ok()
}
