//! The memory that one application shares with the stack: a pipe each way for every socket.
//!
//! It is two buffers of their channel. Each end writes in the one that it sent, and reads the other.
//! An end keeps its own positions in private memory and bounds the peer's, so a peer that scribbles
//! only garbles its own sockets.
//!
//! The broker unmaps a channel when its thread's runtime ends, but any thread may hold a [`Window`].
//! So making one is `unsafe`: the caller sees to it that the [`Guard`] outlasts every use.
#![allow(unsafe_code)]

use crate::ids::Id;
use crate::protocol::{Flags, MAX_SOCKETS, Record, SERVICE, VERSION};
use crate::{Error, Result};
use alloc::sync::Arc;
use core::cell::{Cell, UnsafeCell};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use rel4::ipc::{Buffer, Client, Message, Request};
use rel4::memory::Slot;
use rel4::sync::oneshot;
use zerocopy::IntoBytes;

/// The bytes that a pipe holds in each direction.
const CAPACITY: usize = 2016;
/// The size of each buffer.
pub const HALF_BYTES: usize = MAX_SOCKETS * size_of::<End>();

/// What one end publishes about one socket. Each release store here pairs with an acquire load of
/// the peer's `Pipe`.
#[repr(C)]
struct End {
    written: AtomicUsize,
    read: AtomicUsize,
    flags: AtomicUsize,
    /// The application wants an event once the stack has read this far.
    awaited: AtomicUsize,
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

pub struct Window {
    own: NonNull<End>,
    peers: NonNull<End>,
    /// Dropping it ends [`Guard::hold`].
    _in_use: oneshot::Sender<()>,
}

// SAFETY: all threads of a process share its mappings, and the window's maker keeps it mapped for
// any thread that uses it.
unsafe impl Send for Window {}
// SAFETY: `Pipe` reaches the memory only by atomics and raw copies, and trusts nothing that it reads.
unsafe impl Sync for Window {}

/// Keeps a window mapped, until it is dropped or its thread's runtime ends.
pub struct Guard {
    /// A buffer keeps its whole channel mapped.
    _peers: Buffer,
    in_use: oneshot::Receiver<()>,
}

impl Guard {
    /// Keeps the window mapped until it has been dropped.
    pub async fn hold(mut self) {
        _ = (&mut self.in_use).await;
    }
}

impl Window {
    /// Connects to the stack. Also returns the capability that its reply carried.
    ///
    /// # Safety
    /// No thread uses the window once the guard has been dropped or this thread's runtime has ended.
    pub async unsafe fn request(label: u32) -> Result<(Client, Arc<Self>, Guard, Option<Slot>)> {
        let client = Client::connect_with(SERVICE, VERSION).await?;
        let own = client.buffer(HALF_BYTES).await?;
        let place = own.as_raw();
        let mut message = Message::new();
        (message.label, message.buffer) = (label, Some(own));
        client.call(&mut message).await?;
        // SAFETY: both buffers are of the client's one channel. The caller promises the rest.
        let made = unsafe { Self::new(place, message.buffer.take()) };
        let (window, guard) = made.ok_or(Error::invalid(
            "a stack serves blocking sockets if it was started for them, and else async ones",
        ))?;
        Ok((client, window, guard, message.capability))
    }

    /// Swaps the buffer of a channel's first `message` for the one to reply with.
    ///
    /// # Safety
    /// `message` came with `request`. No thread uses the window once the guard has been dropped or
    /// this thread's runtime has ended.
    pub async unsafe fn grant(
        request: &Request,
        message: &mut Message,
    ) -> Option<(Arc<Self>, Guard)> {
        let own = request.connection().buffer(HALF_BYTES).await.ok()?;
        // SAFETY: the caller promises that the message is of the request's channel, and the rest.
        let made = unsafe { Self::new(own.as_raw(), message.buffer.take()) }?;
        message.buffer = Some(own);
        Some(made)
    }

    /// # Safety
    /// `own` is a buffer of the channel that `peers` came on. No thread uses the window once the
    /// guard has been dropped or this thread's runtime has ended.
    unsafe fn new(own: NonNull<[u8]>, peers: Option<Buffer>) -> Option<(Arc<Self>, Guard)> {
        let half = |bytes: NonNull<[u8]>| {
            Some(bytes.cast::<End>()).filter(|ends| ends.is_aligned() && bytes.len() == HALF_BYTES)
        };
        let (peers, (sender, in_use)) = (peers?, oneshot::channel());
        let window = Self {
            own: half(own)?,
            peers: half(peers.as_raw())?,
            _in_use: sender,
        };
        let guard = Guard {
            _peers: peers,
            in_use,
        };
        Some((Arc::new(window), guard))
    }
}

/// One end's view of a socket.
pub struct Pipe {
    window: Arc<Window>,
    id: Id,
    written: Cell<usize>,
    read: Cell<usize>,
    flags: Cell<Flags>,
}

impl Pipe {
    /// The application's end of a socket that the stack has just opened.
    pub fn new(window: &Arc<Window>, id: Id) -> Self {
        Self {
            window: window.clone(),
            id: id % MAX_SOCKETS,
            written: Cell::new(0),
            read: Cell::new(0),
            flags: Cell::default(),
        }
    }

    /// The stack's end, which clears both.
    pub fn open(window: &Arc<Window>, id: Id) -> Self {
        let pipe = Self::new(window, id);
        for end in [pipe.own(), pipe.peers()] {
            for word in [&end.written, &end.read, &end.flags, &end.awaited] {
                word.store(0, Relaxed);
            }
        }
        pipe
    }

    pub fn window(&self) -> &Arc<Window> {
        &self.window
    }

    pub fn id(&self) -> Id {
        self.id
    }

    fn own(&self) -> &End {
        // SAFETY: the window's maker keeps it mapped while it is used. `Window::new` has checked that
        // the half is aligned and has `MAX_SOCKETS` ends, and `Pipe::new` keeps the id below that.
        // Any bytes are a valid `End`, and each of its fields allows the peer to change it.
        unsafe { self.window.own.add(self.id).as_ref() }
    }

    fn peers(&self) -> &End {
        // SAFETY: the window's maker keeps this half mapped too, `Window::new` has checked its size and
        // alignment, and `Pipe::new` has bounded the id. Any bytes are a valid, shared `End`.
        unsafe { self.window.peers.add(self.id).as_ref() }
    }

    pub fn flags(&self) -> Flags {
        self.flags.get()
    }

    pub fn raise(&self, flags: Flags) {
        self.flags.update(|raised| raised | flags);
        self.own().flags.store(self.flags().bits(), Release);
    }

    pub fn peer_flags(&self) -> Flags {
        Flags::from_bits_retain(self.peers().flags.load(Acquire))
    }

    /// How many bytes this end has ever written.
    pub fn written(&self) -> usize {
        self.written.get()
    }

    /// The bytes that the peer has yet to read.
    pub fn unread(&self) -> usize {
        let read = self.peers().read.load(Acquire);
        self.written().wrapping_sub(read).min(CAPACITY)
    }

    pub fn room(&self) -> usize {
        CAPACITY - self.unread()
    }

    pub fn readable(&self) -> usize {
        let written = self.peers().written.load(Acquire);
        written.wrapping_sub(self.read.get()).min(CAPACITY)
    }

    /// Asks for an event once all that was written has been read. False if it has asked already.
    pub fn await_reading(&self) -> bool {
        self.own().awaited.swap(self.written(), Release) != self.written()
    }

    /// The position that the peer awaits, if this end has read that far.
    pub fn reached(&self) -> Option<usize> {
        Some(self.peers().awaited.load(Acquire)).filter(|&awaited| awaited <= self.read.get())
    }

    /// Writes as much of `bytes` as fits.
    pub fn write(&self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.room());
        self.put(&bytes[..count]);
        self.own().written.store(self.written(), Release);
        count
    }

    /// Writes both, or nothing if they do not fit.
    pub fn write_record(&self, record: Record, bytes: &[u8]) -> bool {
        let fits = Record::BYTES + bytes.len() <= self.room();
        if fits {
            self.put(record.as_bytes());
            self.write(bytes);
        }
        fits
    }

    /// Fills as much of `bytes` as it can.
    pub fn read(&self, bytes: &mut [u8]) -> usize {
        let count = bytes.len().min(self.readable());
        self.peek(&mut bytes[..count]);
        self.skip(count);
        count
    }

    /// The next record, which stays in the pipe.
    pub fn peek_record(&self) -> Option<Record> {
        (self.readable() >= Record::BYTES).then(|| {
            let mut record = Record::default();
            self.peek(record.as_mut_bytes());
            // The caller must check this copy, and not a second load in its place.
            core::hint::black_box(record)
        })
    }

    /// Takes the datagram that `record` heads, and copies as much of it as fits.
    pub fn read_datagram(&self, record: Record, bytes: &mut [u8]) -> usize {
        self.skip(Record::BYTES);
        let count = bytes.len().min(record.value()).min(CAPACITY);
        self.peek(&mut bytes[..count]);
        self.skip(record.value());
        count
    }

    pub fn skip(&self, count: usize) {
        self.read.update(|read| read.wrapping_add(count));
        self.own().read.store(self.read.get(), Release);
    }

    fn put(&self, bytes: &[u8]) {
        let ring = self.own().bytes.get().cast::<u8>();
        in_pieces(self.written(), bytes.len(), |at, from, count| {
            // SAFETY: `in_pieces` keeps the piece within both the ring and `bytes`. They do not
            // overlap, since this module makes no slice of a ring.
            unsafe { ptr::copy_nonoverlapping(bytes[from..].as_ptr(), ring.add(at), count) }
        });
        self.written.update(|sum| sum.wrapping_add(bytes.len()));
    }

    fn peek(&self, bytes: &mut [u8]) {
        let ring = self.peers().bytes.get().cast::<u8>();
        in_pieces(self.read.get(), bytes.len(), |at, to, count| {
            // SAFETY: `in_pieces` keeps the piece within both the ring and `bytes`, and this module
            // makes no slice of a ring. Any bytes are valid, so a peer can only garble the copy.
            unsafe { ptr::copy_nonoverlapping(ring.add(at), bytes[to..].as_mut_ptr(), count) }
        });
    }
}

/// Splits `length` bytes from a position where the ring wraps, and gives each piece's offset in the
/// ring, its offset among the bytes, and its length.
fn in_pieces(position: usize, length: usize, mut copy: impl FnMut(usize, usize, usize)) {
    assert!(length <= CAPACITY);
    let start = position % CAPACITY;
    let first = length.min(CAPACITY - start);
    copy(start, 0, first);
    if first < length {
        copy(0, first, length - first);
    }
}
