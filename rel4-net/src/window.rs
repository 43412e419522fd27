//! The memory that one application shares with the stack: a pipe each way for every socket.
//!
//! Each end writes in one half, and reads the other. An end keeps its own positions in private memory
//! and bounds the peer's, so a peer that scribbles only garbles its own sockets.
#![allow(unsafe_code)]

use crate::ids::Id;
use crate::options::Options;
use crate::protocol::{ControlClient, DataPath, Flags, MAX_SOCKETS, Record, SERVICE};
use alloc::boxed::Box;
use alloc::sync::Arc;
use core::cell::{Cell, UnsafeCell};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use rel4::ipc::{SharedMapping, SharedMemory};
use rel4::{Error, Resource, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bytes that a pipe holds in each direction.
const CAPACITY: usize = 2016;
/// The application's half, and then the stack's.
const WINDOW_BYTES: usize = 2 * MAX_SOCKETS * size_of::<End>();

/// A child's quota of shared memory and channels has room for this many windows.
pub const MAX_WINDOWS: usize = 30;

/// The windows that this process has mapped.
static WINDOWS: AtomicUsize = AtomicUsize::new(0);

/// What one end publishes about one socket. Each release store here pairs with an acquire load of
/// the peer's `Pipe`.
#[repr(C)]
struct End {
    written: AtomicUsize,
    read: AtomicUsize,
    /// [`Flags`] in the lowest byte, and above it the application's [`Options`].
    flags: AtomicUsize,
    /// The application wants an event once the stack has read this far.
    awaited: AtomicUsize,
    bytes: UnsafeCell<[u8; CAPACITY]>,
}

impl End {
    fn copy_in(&self, position: usize, bytes: &[u8]) {
        let ring = self.bytes.get().cast::<u8>();
        in_pieces(position, bytes.len(), |at, from, count| {
            // SAFETY: `in_pieces` keeps the piece within both the ring and `bytes`. They do not
            // overlap, since this module makes no slice of a ring.
            unsafe { ptr::copy_nonoverlapping(bytes[from..].as_ptr(), ring.add(at), count) }
        });
    }

    fn copy_out(&self, position: usize, bytes: &mut [u8]) {
        let ring = self.bytes.get().cast::<u8>();
        in_pieces(position, bytes.len(), |at, to, count| {
            // SAFETY: `in_pieces` keeps the piece within both the ring and `bytes`, and this module
            // makes no slice of a ring. Any bytes are valid, so a peer can only garble the copy.
            unsafe { ptr::copy_nonoverlapping(ring.add(at), bytes[to..].as_mut_ptr(), count) }
        });
    }
}

pub struct Window {
    own: NonNull<End>,
    peers: NonNull<End>,
    /// Without one, the window is a [private](Self::private) one.
    mapping: Option<SharedMapping>,
}

// SAFETY: the pointers lead into the mapping, which is `Send`, or into an allocation that the window
// owns. Either stays while the window does.
unsafe impl Send for Window {}
// SAFETY: `Pipe` reaches the memory only by atomics and raw copies, and trusts nothing that it reads.
unsafe impl Sync for Window {}

impl Window {
    /// The application's end: connects to the stack, and attaches a new window.
    pub async fn attach() -> Result<(ControlClient, Arc<Self>, DataPath)> {
        let control = ControlClient::connect(SERVICE).await?;
        let memory = match SharedMemory::new(WINDOW_BYTES).await {
            // Programs know the limit on connections to the stack by this error.
            Err(Error::OutOf(Resource::Memory)) if WINDOWS.load(Relaxed) >= MAX_WINDOWS => {
                return Err(Error::OutOf(Resource::Channels));
            }
            memory => memory?,
        };
        let window = Self::map(&memory).await?;
        let path = control.attach(memory).await??;
        Ok((control, Arc::new(window), path))
    }

    /// The stack's end of what an application has sent.
    pub async fn accept(memory: &SharedMemory) -> Result<Arc<Self>> {
        let mut window = Self::map(memory).await?;
        core::mem::swap(&mut window.own, &mut window.peers);
        Ok(Arc::new(window))
    }

    async fn map(memory: &SharedMemory) -> Result<Self> {
        if memory.len() != WINDOW_BYTES || !memory.is_writable() {
            return Err(Error::InvalidInput("a window is 2 MiB of writable memory"));
        }
        let mapping = memory.map().await?;
        let own = mapping.as_raw().cast::<End>();
        WINDOWS.fetch_add(1, Relaxed);
        Ok(Self {
            own,
            // SAFETY: the mapping has the checked length, which is twice as many ends.
            peers: unsafe { own.add(MAX_SOCKETS) },
            mapping: Some(mapping),
        })
    }

    /// A window in the stack's heap, for one socket that no application has.
    pub fn private() -> Arc<Self> {
        let ends = NonNull::from(Box::leak(Box::<[End; 2]>::new_zeroed())).cast::<End>();
        Arc::new(Self {
            own: ends,
            // SAFETY: the allocation has two ends.
            peers: unsafe { ends.add(1) },
            mapping: None,
        })
    }

    fn sockets(&self) -> usize {
        match self.mapping {
            Some(_) => MAX_SOCKETS,
            None => 1,
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.mapping.is_some() {
            WINDOWS.fetch_sub(1, Relaxed);
        } else {
            // SAFETY: `private` leaked a box of this type at `own`, whose zeros made valid ends. Each
            // pipe keeps its window, so nothing refers to them any more.
            drop(unsafe { Box::from_raw(self.own.cast::<[End; 2]>().as_ptr()) });
        }
    }
}

/// One end's view of a socket.
pub struct Pipe {
    window: Arc<Window>,
    id: Id,
    /// The socket's two ends in that window.
    own: NonNull<End>,
    peers: NonNull<End>,
    written: Cell<usize>,
    read: Cell<usize>,
    flags: Cell<Flags>,
}

// SAFETY: the pointers lead into the window, which the pipe keeps, and which is `Send` and `Sync`.
unsafe impl Send for Pipe {}

impl Pipe {
    /// The application's end of a socket that the stack has just put in the window.
    pub fn new(window: &Arc<Window>, id: Id) -> Self {
        let pipe = Self::at_start(window, id);
        pipe.written.set(pipe.own().written.load(Acquire));
        pipe.flags.set(flags_of(pipe.own()));
        pipe
    }

    fn at_start(window: &Arc<Window>, id: Id) -> Self {
        let id = id % window.sockets();
        // SAFETY: each half has `sockets()` ends, as `Window::map` has checked or `Window::private` has
        // made it, and the id is below that.
        let (own, peers) = unsafe { (window.own.add(id), window.peers.add(id)) };
        Self {
            window: window.clone(),
            id,
            own,
            peers,
            written: Cell::new(0),
            read: Cell::new(0),
            flags: Cell::default(),
        }
    }

    /// The stack's end, which clears both. The application's starts with these flags and options.
    pub fn open(window: &Arc<Window>, id: Id, flags: Flags, options: Options) -> Self {
        let pipe = Self::at_start(window, id);
        for end in [pipe.own(), pipe.peers()] {
            for word in [&end.written, &end.read, &end.flags, &end.awaited] {
                word.store(0, Relaxed);
            }
        }
        publish(pipe.peers(), flags, options);
        pipe
    }

    /// The stack's end of a pipe in another window, with the bytes that either end has yet to read.
    /// No others are copied, since a ring also holds those of earlier sockets.
    pub fn moved(&self, window: &Arc<Window>, id: Id, peer_flags: Flags) -> Self {
        let moved = Self::open(window, id, peer_flags, self.peer_options());
        let mut bytes = [0; CAPACITY];

        let unread = &mut bytes[..self.unread()];
        (self.own()).copy_out(self.written().wrapping_sub(unread.len()), unread);
        moved.write(unread);
        moved.raise(self.flags());

        let count = self.peek(&mut bytes);
        moved.peers().copy_in(0, &bytes[..count]);
        moved.peers().written.store(count, Release);
        moved
    }

    pub fn window(&self) -> &Arc<Window> {
        &self.window
    }

    pub fn id(&self) -> Id {
        self.id
    }

    fn own(&self) -> &End {
        // SAFETY: `at_start` has pointed it at an end in the window, whose writable memory the pipe keeps.
        // Any bytes are a valid `End`, and each of its fields allows the peer to change it.
        unsafe { self.own.as_ref() }
    }

    fn peers(&self) -> &End {
        // SAFETY: `at_start` has pointed it at an end in the window's other half, which the pipe keeps too.
        // Any bytes are a valid, shared `End`.
        unsafe { self.peers.as_ref() }
    }

    pub fn flags(&self) -> Flags {
        self.flags.get()
    }

    pub fn raise(&self, flags: Flags) {
        self.flags.update(|raised| raised | flags);
        self.set_options(self.options());
    }

    pub fn options(&self) -> Options {
        options_of(self.own())
    }

    pub fn set_options(&self, options: Options) {
        publish(self.own(), self.flags(), options);
    }

    pub fn peer_options(&self) -> Options {
        options_of(self.peers())
    }

    pub fn peer_flags(&self) -> Flags {
        flags_of(self.peers())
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
    pub fn write_record(&self, record: impl IntoBytes + Immutable, bytes: &[u8]) -> bool {
        let fits = size_of_val(&record) + bytes.len() <= self.room();
        if fits {
            self.put(record.as_bytes());
            self.write(bytes);
        }
        fits
    }

    /// Fills as much of `bytes` as it can.
    pub fn read(&self, bytes: &mut [u8]) -> usize {
        let count = self.peek(bytes);
        self.skip(count);
        count
    }

    /// Like [`read`](Self::read), but the bytes stay in the pipe.
    #[inline]
    pub fn peek(&self, bytes: &mut [u8]) -> usize {
        let count = bytes.len().min(self.readable());
        self.peers().copy_out(self.read.get(), &mut bytes[..count]);
        count
    }

    /// The next record, which stays in the pipe.
    pub fn peek_record<T: FromBytes + IntoBytes>(&self) -> Option<T> {
        let mut record = T::new_zeroed();
        let is_whole = self.peek(record.as_mut_bytes()) == size_of::<T>();
        // The caller must check this copy, and not a second load in its place.
        is_whole.then(|| core::hint::black_box(record))
    }

    pub fn read_record<T: FromBytes + IntoBytes>(&self) -> Option<T> {
        self.peek_record().inspect(|_| self.skip(size_of::<T>()))
    }

    /// Copies as much as fits of the datagram that `record` heads.
    pub fn peek_datagram(&self, record: Record, bytes: &mut [u8]) -> usize {
        let count = bytes.len().min(record.length()).min(CAPACITY);
        let start = self.read.get().wrapping_add(Record::BYTES);
        self.peers().copy_out(start, &mut bytes[..count]);
        count
    }

    pub fn skip_datagram(&self, record: Record) {
        self.skip(Record::BYTES + record.length());
    }

    pub fn skip(&self, count: usize) {
        self.read.update(|read| read.wrapping_add(count));
        self.own().read.store(self.read.get(), Release);
    }

    fn put(&self, bytes: &[u8]) {
        self.own().copy_in(self.written(), bytes);
        self.written.update(|sum| sum.wrapping_add(bytes.len()));
    }
}

fn publish(end: &End, flags: Flags, options: Options) {
    let word = options.0 << u8::BITS | usize::from(flags.bits());
    end.flags.store(word, Release);
}

fn flags_of(end: &End) -> Flags {
    Flags::from_bits_retain(end.flags.load(Acquire) as u8)
}

fn options_of(end: &End) -> Options {
    Options(end.flags.load(Acquire) >> u8::BITS)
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
