//! The values that travel beside a call's bytes: capabilities, shared memory and clients.
//!
//! serde has no way to pass such a value to a format. So its `Serialize` leaves it in a thread-local
//! place and writes a unit struct of a special name, on which our encoder takes it from there.
//! Decoding goes the other way. Any other format gives an error.
#![allow(unsafe_code)]

use crate::base::{LocalKey, Scoped};
use crate::cap::{CapKind, Rights};
use crate::channel::{Channel, Transfer};
use crate::ipc::SharedMemory;
use crate::ipc::handle::{Permit, Received};
use crate::memory::Slot;
use crate::protocol::handle::{MAX_TRANSFER, Source};
use crate::{Error, Result};
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use core::any::Any;
use core::cell::Cell;
use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// The name of the unit struct.
pub const MARKER: &str = "$rel4::handle";
const FOREIGN: &str = "this value can only travel in the arguments or the result of a service";

pub type Handles = VecDeque<Handle>;

pub enum Handle {
    Capability(Slot),
    Memory(SharedMemory),
    /// A client of this thread.
    Client(Rc<dyn Passable>),
    /// A client that has come from another.
    Permit(Permit),
}

/// How another process reaches a client's server.
pub enum Route {
    Name(Rc<str>),
    Permit(Rc<Permit>),
}

pub trait Passable: Any {
    /// `client` is the process that gets it as a result, and so pays for it.
    fn route(&self, client: Option<u64>) -> LocalBoxFuture<'_, Result<Route>>;
}

enum Place<'a> {
    /// The function makes the handle, which the encoder wants only on its first pass.
    Outgoing(Cell<Option<&'a dyn Fn() -> Result<Handle>>>),
    Incoming(Cell<Option<Handle>>),
}

fn place<'a>() -> Scoped<Place<'a>> {
    // SAFETY: the key is used only here. No reference is ever stored in a place that was found this way.
    unsafe { Scoped::new(LocalKey::Handle) }
}

pub fn serialize<S: Serializer>(
    serializer: S,
    make: &dyn Fn() -> Result<Handle>,
) -> Result<S::Ok, S::Error> {
    let own = Place::Outgoing(Cell::new(Some(make)));
    let done = place().enter(&own, || serializer.serialize_unit_struct(MARKER))?;
    match own {
        Place::Outgoing(make) if make.get().is_none() => Ok(done),
        _ => Err(ser::Error::custom(FOREIGN)),
    }
}

/// For the encoder, at a marker. It gets the handle only if it `is_wanted`.
pub fn take_outgoing(is_wanted: bool) -> Result<Option<Handle>> {
    let take = |own: Option<&Place>| match own {
        Some(Place::Outgoing(make)) => make
            .take()
            .filter(|_| is_wanted)
            .map(|make| make())
            .transpose(),
        _ => Err(Error::Encoding),
    };
    // SAFETY: the function is only called, and a handle borrows nothing.
    unsafe { place().with(take) }
}

pub fn deserialize<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    convert: impl FnOnce(Handle) -> Option<T>,
) -> Result<T, D::Error> {
    let own = Place::Incoming(Cell::new(None));
    place().enter(&own, || {
        deserializer.deserialize_unit_struct(MARKER, de::IgnoredAny)
    })?;
    let Place::Incoming(handle) = own else {
        unreachable!("it was made above");
    };
    handle
        .take()
        .and_then(convert)
        .ok_or_else(|| de::Error::custom(FOREIGN))
}

/// For the decoder, at a marker.
pub fn put_incoming(handle: Option<Handle>) {
    let put = |own: Option<&Place>| {
        if let Some(Place::Incoming(cell)) = own {
            cell.set(handle);
        }
    };
    // SAFETY: nothing is taken from the place.
    unsafe { place().with(put) }
}

/// In a service's arguments or result, the receiver gets a copy of the capability, with the same rights.
impl Serialize for Slot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(serializer, &|| {
            if self.kind() == CapKind::Null {
                return Err(Error::InvalidInput(
                    "an empty slot cannot be passed in a call",
                ));
            }
            let copy = Self::new()?;
            copy.path()
                .cnode_copy_blocking(self.path(), Rights::all())?;
            Ok(Handle::Capability(copy))
        })
    }
}

impl<'de> Deserialize<'de> for Slot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer, |handle| match handle {
            Handle::Capability(slot) => Some(slot),
            _ => None,
        })
    }
}

/// In a service's arguments or result, the receiver gets a handle to the same pages.
impl Serialize for SharedMemory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(serializer, &|| Ok(Handle::Memory(self.clone())))
    }
}

impl<'de> Deserialize<'de> for SharedMemory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer, |handle| match handle {
            Handle::Memory(memory) => Some(memory),
            _ => None,
        })
    }
}

/// Has the broker keep the handles for the other end of the channel.
pub async fn send(channel: &Rc<Channel>, handles: Handles) -> Result<Option<Transfer>> {
    let mut transfer = None;
    for handle in handles {
        let route = match handle {
            Handle::Capability(slot) => {
                transfer = Some(
                    Transfer::put(channel, transfer, Source::Capability(slot.cptr()), slot).await?,
                );
                continue;
            }
            Handle::Memory(memory) => {
                transfer = Some(Transfer::put(channel, transfer, memory.source(), memory).await?);
                continue;
            }
            Handle::Client(client) => client.route(channel.client_process()).await?,
            Handle::Permit(permit) => Route::Permit(Rc::new(permit)),
        };
        transfer = Some(match route {
            Route::Name(name) => {
                Transfer::put(channel, transfer, Source::Server(&name), ()).await?
            }
            Route::Permit(permit) => {
                let source = Source::Handle {
                    handle: permit.handle.0,
                    is_writable: false,
                };
                Transfer::put(channel, transfer, source, permit).await?
            }
        });
    }
    Ok(transfer)
}

/// The reverse of [`send`].
pub async fn receive(transfer: Transfer) -> Result<Handles> {
    let mut handles = Handles::new();
    // A sender could go on adding to the transfer while it is taken.
    for _ in 0..MAX_TRANSFER {
        let (item, has_more) = transfer.take().await?;
        handles.push_back(match item {
            Received::Capability(slot) => Handle::Capability(slot),
            Received::Memory(memory) => Handle::Memory(memory),
            Received::Server(permit) => Handle::Permit(permit),
        });
        if !has_more {
            return Ok(handles);
        }
    }
    Err(Error::Encoding)
}
