//! What processes ask of the broker, as postcard messages.
//!
//! A request goes by `seL4_Call`, or through the thread's [`Page`] while its tasks go on.

mod child;
pub mod handle;

pub use child::{ChildRequest, Ending, MAX_MEMORY_GRANTS, MemoryGrant, Permission};
pub use rel4_sys::protocol::broker::{
    Event, HandleRequest, Id, LABEL, MAX_NAME, Offer, Opened, Page, Refusal, WORDS, Words, encode,
    read, write,
};

use crate::cap::message::Message;
use crate::cap::{Endpoint, process};
use crate::{Error, Result};
use rel4_sys::protocol::broker;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The root's process number.
pub const ROOT: u64 = 0;
/// Above any program that might spin, and below the root's fault monitor.
pub const BROKER_PRIORITY: u8 = 254;

/// Refuses a server's name that is too long for a request.
pub fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME {
        return Err(Error::InvalidInput("a server's name has at most 64 bytes"));
    }
    Ok(())
}

/// The badge of a process's messages. Bit 0 tells them from signals, whose badges never have it.
pub const fn badge(process: u64) -> usize {
    (process as usize) << 1 | 1
}

/// The badge of a process's doorbell, which says that its threads' pages have requests. Processes
/// share the bits.
pub const fn doorbell_badge(process: u64) -> usize {
    1 << (process % usize::BITS as u64)
}

pub type Request<'a> = broker::Request<'a, ChildRequest>;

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

pub fn decode<'a, T: Deserialize<'a>>(words: &'a [usize]) -> Result<T> {
    broker::decode(words).ok_or(Error::Encoding)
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
