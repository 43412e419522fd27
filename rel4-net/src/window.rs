//! The memory that one application shares with the stack: a pipe each way for every socket.
//!
//! Each end writes in one half, and reads the other. An end keeps its own positions in private memory
//! and bounds the peer's, so a peer that scribbles only garbles its own sockets.
//!
//! A pipe's bytes are in a small ring of its own, or in a [large one](crate::rings) that it has borrowed.
//! The writer changes rings only while the pipe is empty.
#![allow(unsafe_code)]

use crate::ids::Id;
use crate::options::Options;
use crate::protocol::{ControlClient, DataPath, Flags, MAX_DATAGRAM, MAX_SOCKETS, Record, SERVICE};
use crate::rings::{Lender, Loan, RING_BYTES, RINGS};
use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, UnsafeCell};
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use rel4::__private::copy;
use rel4::ipc::{SharedMapping, SharedMemory};
use rel4::{Error, Resource, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bytes that a pipe holds in each direction, without a large ring.
pub const CAPACITY: usize = 1504;
/// What one side writes in: its ends, and then its large rings.
const HALF_BYTES: usize = MAX_SOCKETS * size_of::<End>() + RINGS * RING_BYTES;
/// The application's half, and then the stack's.
const WINDOW_BYTES: usize = 2 * HALF_BYTES;
// Programs have budgeted for windows of this size.
const _: () = assert!(WINDOW_BYTES == 2 << 20);
const _: () = assert!(Record::BYTES + MAX_DATAGRAM <= CAPACITY);
/// In [`End::written`], the bits from here up are 0 for the pipe's own ring, or count a large one from 1.
const RING_SHIFT: u32 = usize::BITS - u8::BITS;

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
    fn position(&self) -> usize {
        self.written.load(Acquire) % (1 << RING_SHIFT)
    }
}

/// `BYTES` bytes of a window, which outlives this.
#[derive(Clone, Copy)]
struct Ring<const BYTES: usize>(*mut u8);

impl<const BYTES: usize> Ring<BYTES> {
    #[inline]
    fn copy_in(self, position: usize, bytes: &[u8]) {
        Self::in_pieces(position, bytes.len(), |at, from, count| {
            // SAFETY: `in_pieces` keeps the piece within both the ring and `bytes`. They do not
            // overlap, since this module makes no slice of a ring.
            unsafe { copy(bytes[from..].as_ptr(), self.0.add(at), count) }
        });
    }

    #[inline]
    fn copy_out(self, position: usize, bytes: &mut [u8]) {
        Self::in_pieces(position, bytes.len(), |at, to, count| {
            // SAFETY: `in_pieces` keeps the piece within both the ring and `bytes`, and this module
            // makes no slice of a ring. Any bytes are valid, so a peer can only garble the copy.
            unsafe { copy(self.0.add(at), bytes[to..].as_mut_ptr(), count) }
        });
    }

    /// Splits `length` bytes from a position where the ring wraps, and gives each piece's offset in the
    /// ring, its offset among the bytes, and its length.
    #[inline]
    fn in_pieces(position: usize, length: usize, mut copy: impl FnMut(usize, usize, usize)) {
        assert!(length <= BYTES);
        let start = position % BYTES;
        let first = length.min(BYTES - start);
        copy(start, 0, first);
        if first < length {
            copy(0, first, length - first);
        }
    }
}

fn small_ring(end: &End) -> Ring<CAPACITY> {
    Ring(end.bytes.get().cast())
}

/// Where one end's large rings start.
#[derive(Clone, Copy)]
struct LargeRings(NonNull<[u8; RING_BYTES]>);

impl LargeRings {
    fn get(self, ring: usize) -> Ring<RING_BYTES> {
        // SAFETY: `Window::map` has checked that the mapping has `RINGS` rings from here.
        Ring(unsafe { self.0.add(ring % RINGS) }.as_ptr().cast())
    }
}

pub struct Window {
    own: NonNull<End>,
    peers: NonNull<End>,
    /// This end's and the peer's.
    large_rings: Option<[LargeRings; 2]>,
    lender: Lender,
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
        window.large_rings = window.large_rings.map(|[peers, own]| [own, peers]);
        Ok(Arc::new(window))
    }

    async fn map(memory: &SharedMemory) -> Result<Self> {
        if memory.len() != WINDOW_BYTES || !memory.is_writable() {
            return Err(Error::InvalidInput("a window is 2 MiB of writable memory"));
        }
        let mapping = memory.map().await?;
        let own = mapping.as_raw().cast::<End>();
        // SAFETY: the mapping has a checked length, which is two halves.
        let peers = unsafe { own.byte_add(HALF_BYTES) };
        // SAFETY: a half has its rings after this many ends.
        let rings = [own, peers].map(|half| LargeRings(unsafe { half.add(MAX_SOCKETS) }.cast()));
        WINDOWS.fetch_add(1, Relaxed);
        Ok(Self {
            own,
            peers,
            large_rings: Some(rings),
            lender: Lender::default(),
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
            large_rings: None,
            lender: Lender::default(),
            mapping: None,
        })
    }

    /// This end's and the peer's.
    fn ends(&self, id: Id) -> [NonNull<End>; 2] {
        // SAFETY: each half has `sockets()` ends, as `map` has checked or `private` has made it.
        [self.own, self.peers].map(|first| unsafe { first.add(id % self.sockets()) })
    }

    /// Whether the peer has read all that this end has written to a socket.
    fn is_empty(&self, id: Id) -> bool {
        // SAFETY: the ends are in the window. Any bytes are a valid, shared `End`.
        let [own, peers] = self.ends(id).map(|end| unsafe { end.as_ref() });
        own.position() == peers.read.load(Acquire)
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

/// The ring that a pipe's end writes to.
#[derive(Clone, Copy)]
enum Output {
    Small,
    /// The small one has been too small, so the next write to the empty pipe looks for a large one.
    Outgrown,
    Large(Loan),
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
    output: Cell<Output>,
}

// SAFETY: the pointers lead into the window, which the pipe keeps, and which is `Send` and `Sync`.
unsafe impl Send for Pipe {}

impl Pipe {
    /// The application's end of a socket that the stack has just put in the window.
    pub fn new(window: &Arc<Window>, id: Id) -> Self {
        let pipe = Self::at_start(window, id);
        pipe.written.set(pipe.own().position());
        pipe.flags.set(flags_of(pipe.own()));
        pipe
    }

    fn at_start(window: &Arc<Window>, id: Id) -> Self {
        let id = id % window.sockets();
        let [own, peers] = window.ends(id);
        Self {
            window: window.clone(),
            id,
            own,
            peers,
            written: Cell::new(0),
            read: Cell::new(0),
            flags: Cell::default(),
            output: Cell::new(Output::Small),
        }
    }

    /// The stack's end, which clears both. The application's starts with these flags and options.
    pub fn open(window: &Arc<Window>, id: Id, flags: Flags, options: Options) -> Self {
        let pipe = Self::at_start(window, id);
        pipe.clear();
        pipe.own().flags.store(0, Relaxed);
        publish(pipe.peers(), flags, options);
        pipe
    }

    /// Empties both directions, which frees their large rings. It is for the stack's end, once the
    /// application has let go of its own.
    pub fn clear(&self) {
        for end in [self.own(), self.peers()] {
            for word in [&end.written, &end.read, &end.awaited] {
                word.store(0, Relaxed);
            }
        }
    }

    /// From a pipe that is about to move, takes back the unread bytes after the first [`CAPACITY`], and the
    /// flags that follow them.
    pub fn take_back_excess(&self) -> Option<(Vec<u8>, Flags)> {
        let Output::Large(loan) = self.output.get() else {
            return None;
        };
        // A peer can claim to have unread bytes in a ring that has gone to another stream.
        let lender = &self.window.lender;
        self.output
            .set(Output::Large(lender.unlock(lender.lock(loan)?, self.id)));
        let mut bytes = vec![
            0;
            self.unread()
                .checked_sub(CAPACITY)
                .filter(|&count| count != 0)?
        ];
        self.written.update(|sum| sum.wrapping_sub(bytes.len()));
        self.copy_written(self.written(), &mut bytes);
        let end = self.flags() & (Flags::ENDED | Flags::FINISHED);
        self.flags.update(|raised| raised - end);
        Some((bytes, end))
    }

    fn copy_written(&self, position: usize, bytes: &mut [u8]) {
        match (self.output.get(), self.window.large_rings) {
            (Output::Large(loan), Some([own, _])) => own.get(loan.ring).copy_out(position, bytes),
            _ => small_ring(self.own()).copy_out(position, bytes),
        }
    }

    /// The stack's end of the pipe at a new place, with the bytes that either end has yet to read, up to
    /// [`CAPACITY`]. No others are copied, since a ring also holds those of other sockets.
    pub fn moved(&self, window: &Arc<Window>, id: Id, peer_flags: Flags) -> Self {
        let (mut unread, mut unsent) = ([0; CAPACITY], [0; CAPACITY]);
        let unread = &mut unread[..self.unread().min(CAPACITY)];
        self.copy_written(self.written().wrapping_sub(unread.len()), unread);
        let (count, options) = (self.peek(&mut unsent), self.peer_options());
        self.clear();

        // Only now, since the new place may be the old one.
        let moved = Self::open(window, id, peer_flags, options);
        moved.write(unread);
        moved.raise(self.flags());
        small_ring(moved.peers()).copy_in(0, &unsent[..count]);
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

    fn capacity(&self) -> usize {
        match self.output.get() {
            Output::Large(_) => RING_BYTES,
            _ => CAPACITY,
        }
    }

    /// The bytes that the peer has yet to read.
    pub fn unread(&self) -> usize {
        let read = self.peers().read.load(Acquire);
        self.written().wrapping_sub(read).min(self.capacity())
    }

    pub fn room(&self) -> usize {
        self.capacity() - self.unread()
    }

    /// How many bytes there are to read, and the large ring that has them.
    #[inline]
    fn input(&self) -> (usize, Option<Ring<RING_BYTES>>) {
        let written = self.peers().written.load(Acquire);
        let count = (written % (1 << RING_SHIFT)).wrapping_sub(self.read.get());
        if let Some(ring) = (written >> RING_SHIFT).checked_sub(1)
            && let Some([_, peers]) = self.window.large_rings
        {
            return (count.min(RING_BYTES), Some(peers.get(ring)));
        }
        (count.min(CAPACITY), None)
    }

    pub fn readable(&self) -> usize {
        self.input().0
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
    #[inline]
    pub fn write(&self, bytes: &[u8]) -> usize {
        if matches!(self.output.get(), Output::Small) && bytes.len() <= self.room() {
            self.write_small(bytes);
            return bytes.len();
        }
        self.write_long(bytes)
    }

    #[inline]
    fn write_small(&self, bytes: &[u8]) {
        self.put(bytes);
        self.own().written.store(self.written(), Release);
    }

    #[inline(never)]
    fn write_long(&self, bytes: &[u8]) -> usize {
        let (window, is_empty) = (&*self.window, self.unread() == 0);
        let kept = match self.output.get() {
            Output::Large(loan) => window.lender.lock(loan),
            _ => None,
        };
        let loan = kept.or_else(|| {
            let borrows = is_empty && window.large_rings.is_some();
            borrows.then(|| window.lender.lend(|id| window.is_empty(id)))?
        });
        let (Some(loan), Some([own, _])) = (loan, window.large_rings) else {
            self.output.set(if is_empty {
                Output::Small
            } else {
                Output::Outgrown
            });
            let count = bytes.len().min(self.room());
            self.write_small(&bytes[..count]);
            return count;
        };
        self.output.set(Output::Large(loan));
        let count = bytes.len().min(self.room());
        own.get(loan.ring).copy_in(self.written(), &bytes[..count]);
        self.written.update(|sum| sum.wrapping_add(count));
        (self.own().written).store(self.written() | (loan.ring + 1) << RING_SHIFT, Release);
        (self.output).set(Output::Large(window.lender.unlock(loan, self.id)));
        count
    }

    /// Writes both, or nothing if they do not fit. It is for a pipe that has had only records.
    pub fn write_record(&self, record: impl IntoBytes + Immutable, bytes: &[u8]) -> bool {
        let fits = size_of_val(&record) + bytes.len() <= self.room();
        if fits {
            self.put(record.as_bytes());
            self.write_small(bytes);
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
        let (readable, large_ring) = self.input();
        let count = bytes.len().min(readable);
        match large_ring {
            None => small_ring(self.peers()).copy_out(self.read.get(), &mut bytes[..count]),
            Some(ring) => ring.copy_out(self.read.get(), &mut bytes[..count]),
        }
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
        small_ring(self.peers()).copy_out(start, &mut bytes[..count]);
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
        small_ring(self.own()).copy_in(self.written(), bytes);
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
