//! Clients and servers of channels.

use super::entry::{copy_in, prepare, prepared};
use super::ring::{store, with_ring};
use crate::bytes::{Source, Target};
use crate::entry::{Entry, Outgoing, Work};
use crate::error::{Error, Result, require};
use crate::ring::Ring;
use core::ffi::{CStr, c_char, c_void};
use rel4_sys::protocol::broker::MAX_NAME;
use rel4_sys::protocol::channel::{Options, Settings};
use zerocopy::IntoBytes;

/// A server's settings for each of its channels. Zero stands for the default in each field.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ChannelOptions {
    /// How many requests a client can have unanswered: a power of two from 2 to 4096, or else 256.
    pub capacity: usize,
    /// The bytes that each end has for its buffers: a power of two from 4 KiB to 16 MiB, or else 64 KiB.
    pub buffer_bytes: usize,
    /// A number that clients must present.
    pub protocol: u64,
    /// Lets several servers with the same options listen under the name.
    pub shared: bool,
}

impl From<ChannelOptions> for Options {
    fn from(given: ChannelOptions) -> Self {
        let or = |given, default| if given == 0 { default } else { given };
        let options = Self::new()
            .capacity(or(given.capacity, Settings::DEFAULT.capacity))
            .buffer_bytes(or(given.buffer_bytes, Settings::DEFAULT.buffer_bytes))
            .protocol(given.protocol);
        match given.shared {
            true => options.shared(),
            false => options,
        }
    }
}

/// # Safety
/// A pointer that is not null is a C string, which outlives the result.
unsafe fn read_name<'a>(name: *const c_char) -> Result<&'a str> {
    require(!name.is_null(), Error::NullPointer)?;
    // SAFETY: the caller's promise.
    let name = unsafe { CStr::from_ptr(name) }.to_str().ok();
    name.filter(|name| name.len() <= MAX_NAME)
        .ok_or(Error::BadName)
}

/// # Safety
/// As for the functions of the interface. `bytes` has `length` bytes.
unsafe fn prepare_message(
    sqe: *mut Entry,
    label: u32,
    bytes: *const c_void,
    length: usize,
    work: impl FnOnce(Outgoing) -> Work,
) {
    // SAFETY: the caller's promise is the same.
    unsafe {
        prepare(sqe, |words| {
            copy_in(words.as_mut_bytes(), bytes.cast(), length)?;
            Ok(work(Outgoing { label, length }))
        });
    }
}

/// Listens under a name that the parent has allowed with `serves`. `options` may be null. Clients are
/// let in while the thread submits, peeks or waits. If the ring has no room for one, it closes the newest
/// channel of the process with the most, if that has at least two more than the newcomer's process.
/// Otherwise the newcomer finds its channel closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_listen(
    ring: *mut Ring,
    name: *const c_char,
    options: *const ChannelOptions,
    listener: *mut u64,
) -> Error {
    // SAFETY: the caller vouches for each pointer.
    unsafe {
        let options = options.as_ref().copied().unwrap_or_default().into();
        store(listener, || {
            with_ring(ring, |ring| ring.listen(read_name(name)?, options))
        })
    }
}

/// Frees the listener's name and closes its channels. Its receives fail with `REL4_ERROR_DISCONNECTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_unlisten(ring: *mut Ring, listener: u64) -> Error {
    // SAFETY: the caller vouches for the ring.
    unsafe { with_ring(ring, |ring| ring.unlisten(listener)) }.into()
}

/// Closes a channel at either end, unless it is closed. The peer still gets what was sent, and the
/// entries that wait here fail with `REL4_ERROR_DISCONNECTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_close(ring: *mut Ring, channel: u64) -> Error {
    // SAFETY: the caller vouches for the ring.
    unsafe { with_ring(ring, |ring| ring.close(channel)) }.into()
}

/// Connects to a name that the parent has allowed with `uses`, and waits for its server if there is
/// none yet. The name is copied. The completion has the channel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_connect(sqe: *mut Entry, name: *const c_char, protocol: u64) {
    // SAFETY: the caller vouches for both pointers.
    unsafe {
        prepare(sqe, |words| {
            let name = read_name(name)?;
            let name_length = name.len();
            words.as_mut_bytes()[..name_length].copy_from_slice(name.as_bytes());
            Ok(Work::Connect {
                protocol,
                name_length,
            })
        });
    }
}

/// Calls the server with at most `REL4_MESSAGE_BYTES`, which are copied. If the channel is full, the
/// entry waits its turn. The completion has the reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_channel_call(
    sqe: *mut Entry,
    channel: u64,
    label: u32,
    bytes: *const c_void,
    length: usize,
) {
    let work = |message| Work::Request {
        channel,
        message,
        is_one_way: false,
    };
    // SAFETY: the caller vouches for both pointers, and for the length.
    unsafe { prepare_message(sqe, label, bytes, length, work) }
}

/// The same with no reply. It completes once the message is in the channel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_channel_send(
    sqe: *mut Entry,
    channel: u64,
    label: u32,
    bytes: *const c_void,
    length: usize,
) {
    let work = |message| Work::Request {
        channel,
        message,
        is_one_way: true,
    };
    // SAFETY: the caller vouches for both pointers, and for the length.
    unsafe { prepare_message(sqe, label, bytes, length, work) }
}

/// Receives one request from any client of the listener. The completion has the message, its sender, and
/// the `channel` and `request` to reply to. A request that cannot be received is dropped, and the
/// completion has its sender and the reason.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_channel_recv(sqe: *mut Entry, listener: u64) {
    // SAFETY: the caller vouches for the entry.
    unsafe { prepare(sqe, |_| Ok(Work::Receive { listener })) }
}

/// Replies to a request, at any time and in any order. It waits only for room for its buffer. A reply to
/// request 0 goes nowhere. After an error on an open channel, the request still needs a reply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_channel_reply(
    sqe: *mut Entry,
    channel: u64,
    request: u64,
    label: u32,
    bytes: *const c_void,
    length: usize,
) {
    let work = |message| Work::Reply {
        channel,
        request,
        message: Some(message),
    };
    // SAFETY: the caller vouches for both pointers, and for the length.
    unsafe { prepare_message(sqe, label, bytes, length, work) }
}

/// Drops a request: its call fails as unanswered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_channel_drop(sqe: *mut Entry, channel: u64, request: u64) {
    let message = None;
    // SAFETY: the caller vouches for the entry.
    unsafe {
        prepare(sqe, |_| {
            Ok(Work::Reply {
                channel,
                request,
                message,
            })
        })
    }
}

/// Waits until the channel is closed and its last request has been received.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_prep_channel_closed(sqe: *mut Entry, channel: u64) {
    // SAFETY: the caller vouches for the entry.
    unsafe { prepare(sqe, |_| Ok(Work::Closed { channel })) }
}

/// Adds a buffer to a prepared call, send or reply on a channel. The bytes must stay until the entry
/// completes, since they are copied only when the channel has room. Any other entry fails with
/// `REL4_ERROR_BAD_BUFFER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_sqe_send_buffer(
    sqe: *mut Entry,
    bytes: *const c_void,
    length: usize,
) {
    // SAFETY: the caller vouches for the entry, and for the bytes until it completes.
    unsafe {
        if let Some(entry) = lending(sqe, bytes.is_null() && length != 0) {
            entry.source.set(Some(Source::new(bytes.cast(), length)));
        }
    }
}

/// Gives a prepared call or receive on a channel room for the buffer that may come with its message,
/// until the entry completes. A larger buffer is `REL4_ERROR_TOO_LARGE`. Any other entry fails with
/// `REL4_ERROR_BAD_BUFFER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rel4_sqe_receive_buffer(
    sqe: *mut Entry,
    room: *mut c_void,
    length: usize,
) {
    // SAFETY: the caller vouches for the entry, and for the room until it completes.
    unsafe {
        if let Some(entry) = lending(sqe, room.is_null() && length != 0) {
            entry.target.set(Some(Target::new(room.cast(), length)));
        }
    }
}

/// The entry to lend memory to. If that is missing, the entry will fail instead.
///
/// # Safety
/// As for the functions of the interface.
unsafe fn lending(sqe: *mut Entry, is_missing: bool) -> Option<&'static Entry> {
    // SAFETY: the caller's promise is the same.
    let entry = unsafe { prepared(sqe) }?;
    if is_missing {
        entry.work.set(Work::Invalid(Error::NullPointer));
    }
    (!is_missing).then_some(entry)
}
