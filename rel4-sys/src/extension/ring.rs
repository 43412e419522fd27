//! The single-producer, single-consumer ring that carries syscalls and IPC, and its wake-ups.
//!
//! **Room.** Rings come in pairs, requests one way and answers the other. The client keeps at most
//! `capacity` requests whose answer it has not read, and the server reads a request before it
//! answers it. Then neither ring can overflow, so there is no read index to share.
//!
//! **Trust.** Each side keeps its position and the capacity in private memory, and all shared
//! memory is atomic words. A hostile peer can supply wrong words, and nothing worse. Load each
//! word of an entry once, and check the copy.
//!
//! **Sleep.** The consumer's flag is odd while it is online, and grows by one at each change, so
//! each sleep has a number of its own. Zeroed memory is an empty ring with its consumer asleep.
//!
//! | Consumer, [`go_offline`](Consumer::go_offline) | Producer, [`publish`](Producer::publish) |
//! |---|---|
//! | store the flag | store the index |
//! | fence | fence |
//! | load the index | load the flag |
//!
//! Whichever fence comes second sees the other side's store: the consumer finds the entry, or the
//! producer signals. It signals once per sleep, so a consumer that was signalled must
//! [`go_online`](Consumer::go_online) before it counts on another doorbell.

use crate::PAGE_SIZE;
use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
#[cfg(not(rel4_loom))]
use core::sync::atomic::{AtomicUsize, fence};
#[cfg(rel4_loom)]
use loom::sync::atomic::{AtomicUsize, fence};

/// In the consumer's flag: see [`Consumer::park`].
const PARKED: usize = 1 << (usize::BITS - 1);

/// A word of shared memory.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(pub(super) AtomicUsize);

impl Word {
    /// Loads the word. The ring's index orders the access.
    #[inline]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Stores the word. The ring's index orders the access.
    #[inline]
    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }
}

/// A word with a cache line to itself.
#[derive(Debug, Default)]
#[repr(C, align(64))]
pub struct Line(pub Word);

/// The shared state of one ring.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Control {
    /// How many entries the producer has published.
    pub published: Line,
    /// The consumer's flag.
    pub flag: Line,
}

/// The shared memory of one ring, whose entries have `WORDS` words.
#[derive(Clone, Copy, Debug)]
pub struct Ring<'m, const WORDS: usize> {
    control: &'m Control,
    entries: &'m [[Word; WORDS]],
    /// The last index of `entries`.
    mask: usize,
}

impl<'m, const WORDS: usize> Ring<'m, WORDS> {
    /// A ring over this memory.
    ///
    /// # Panics
    /// If the number of entries is not a power of two.
    pub fn new(control: &'m Control, entries: &'m [[Word; WORDS]]) -> Self {
        assert!(entries.len().is_power_of_two());
        Self {
            control,
            entries,
            mask: entries.len() - 1,
        }
    }

    /// The producing end, at the start of the ring.
    pub fn producer(self) -> Producer<'m, WORDS> {
        Producer {
            ring: self,
            pushed: Cell::new(0),
            published: Cell::new(0),
            signalled_for: Cell::new(usize::MAX),
        }
    }

    /// The consuming end, at the start of the ring and offline.
    pub fn consumer(self) -> Consumer<'m, WORDS> {
        Consumer {
            ring: self,
            popped: Cell::new(0),
            known: Cell::new(0),
            flag: Cell::new(0),
        }
    }

    #[inline]
    #[allow(unsafe_code)]
    fn entry(&self, position: usize) -> &'m [Word; WORDS] {
        // SAFETY: the index is at most `mask`.
        unsafe { self.entries.get_unchecked(position & self.mask) }
    }
}

/// The end that writes entries.
#[derive(Debug)]
pub struct Producer<'m, const WORDS: usize> {
    ring: Ring<'m, WORDS>,
    pushed: Cell<usize>,
    published: Cell<usize>,
    signalled_for: Cell<usize>,
}

impl<'m, const WORDS: usize> Producer<'m, WORDS> {
    /// The next entry, to be filled before the next [`publish`](Self::publish). The caller must
    /// have room for it; see the module's documentation.
    #[inline]
    pub fn push(&self) -> &'m [Word; WORDS] {
        let entry = self.ring.entry(self.pushed.get());
        self.pushed.set(self.pushed.get().wrapping_add(1));
        entry
    }

    /// How many entries were ever pushed.
    #[inline]
    pub fn pushed(&self) -> usize {
        self.pushed.get()
    }

    /// How many pushed entries the consumer cannot see yet.
    #[inline]
    pub fn unpublished(&self) -> usize {
        self.pushed.get().wrapping_sub(self.published.get())
    }

    /// Takes back the unpublished entries, for a producer that serves them some other way.
    #[inline]
    pub fn retract(&self) {
        self.pushed.set(self.published.get());
    }

    /// The entry pushed at this position.
    #[inline]
    pub fn entry(&self, position: usize) -> &'m [Word; WORDS] {
        self.ring.entry(position)
    }

    /// Shows the pushed entries to the consumer. True if the caller must now signal its doorbell.
    #[inline]
    #[must_use]
    pub fn publish(&self) -> bool {
        self.publish_quietly();
        // Pairs with the fence in `Consumer::go_offline`.
        fence(SeqCst);
        let flag = self.ring.control.flag.0.get();
        !is_online(flag) && self.signalled_for.replace(flag) != flag
    }

    /// Shows entries that are no reason to wake the consumer.
    #[inline]
    pub fn publish_quietly(&self) {
        self.published.set(self.pushed.get());
        // Pairs with the Acquire in `Consumer::look`: the entries are seen before the index.
        self.ring
            .control
            .published
            .0
            .0
            .store(self.pushed.get(), Release);
    }

    /// Whether the consumer was [parked](Consumer::park) when [`publish`](Self::publish) last
    /// returned true.
    #[inline]
    pub fn peer_parked(&self) -> bool {
        self.signalled_for.get() & PARKED != 0
    }

    /// Whether the consumer claims to be awake. A hint, stale at once.
    #[inline]
    pub fn peer_online(&self) -> bool {
        is_online(self.ring.control.flag.0.get())
    }
}

/// The producer's index is behind the consumer, or further ahead than the ring is long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// The end that reads entries.
#[derive(Clone, Debug)]
pub struct Consumer<'m, const WORDS: usize> {
    ring: Ring<'m, WORDS>,
    popped: Cell<usize>,
    /// The producer's index when it was last checked.
    known: Cell<usize>,
    flag: Cell<usize>,
}

impl<'m, const WORDS: usize> Consumer<'m, WORDS> {
    /// Reads the producer's index, and returns how many entries [`pop`](Self::pop) now has.
    #[inline]
    pub fn refresh(&self) -> Result<usize, Corrupt> {
        let published = self.look();
        let ready = published.wrapping_sub(self.popped.get());
        if ready > self.ring.entries.len() {
            return Err(Corrupt);
        }
        self.known.set(published);
        Ok(ready)
    }

    /// The oldest entry that the last [`refresh`](Self::refresh) found, left in the ring.
    #[inline]
    pub fn peek(&self) -> Option<&'m [Word; WORDS]> {
        (self.popped.get() != self.known.get()).then(|| self.ring.entry(self.popped.get()))
    }

    /// Takes the entry that [`peek`](Self::peek) shows. Read it before giving the peer new room.
    #[inline]
    pub fn pop(&self) -> Option<&'m [Word; WORDS]> {
        let entry = self.peek()?;
        self.popped.set(self.popped.get().wrapping_add(1));
        Some(entry)
    }

    /// How many entries [`pop`](Self::pop) has without another [`refresh`](Self::refresh).
    #[inline]
    pub fn backlog(&self) -> usize {
        self.known.get().wrapping_sub(self.popped.get())
    }

    /// The entry at this position. Once the producer has room for it, it may hold a later one.
    #[inline]
    pub fn entry(&self, position: usize) -> &'m [Word; WORDS] {
        self.ring.entry(position)
    }

    /// How many entries were ever popped.
    #[inline]
    pub fn popped(&self) -> usize {
        self.popped.get()
    }

    /// Whether the producer claims to have published more. Writes nothing.
    #[inline]
    pub fn has_entries(&self) -> bool {
        self.look() != self.popped.get()
    }

    /// Whether this end has told the producer that it needs no doorbell.
    #[inline]
    pub fn is_online(&self) -> bool {
        is_online(self.flag.get())
    }

    /// Tells the producer that this end will look again without a doorbell.
    #[inline]
    pub fn go_online(&self) {
        self.set_flag(self.flag.get() | 1);
    }

    /// Starts a new sleep without looking for entries, for a consumer that will look again anyway.
    #[inline]
    pub fn step_down(&self) {
        self.set_flag((self.flag.get() | 1).wrapping_add(1));
    }

    /// Asks for a doorbell. True if the caller may sleep until it comes; false if there are
    /// entries, and this end is online.
    #[inline]
    #[must_use]
    pub fn go_offline(&self) -> bool {
        self.step_down();
        self.confirm_offline()
    }

    /// Like [`go_offline`](Self::go_offline), for a consumer that will not look at this ring after
    /// just any wake-up. The producer must use a doorbell that says which ring it is for.
    #[must_use]
    pub fn park(&self) -> bool {
        self.flag.update(|flag| (flag | 1).wrapping_add(1));
        self.ring.control.flag.0.set(self.flag.get() | PARKED);
        self.confirm_offline()
    }

    #[inline]
    fn confirm_offline(&self) -> bool {
        // Pairs with the fence in `Producer::publish`.
        fence(SeqCst);
        if self.has_entries() {
            self.go_online();
            return false;
        }
        true
    }

    #[inline]
    fn set_flag(&self, flag: usize) {
        self.flag.set(flag);
        self.ring.control.flag.0.set(flag);
    }

    #[inline]
    fn look(&self) -> usize {
        self.ring.control.published.0.0.load(Acquire)
    }
}

#[inline]
fn is_online(flag: usize) -> bool {
    flag & 1 == 1
}

/// Where a pair of rings lies in shared memory: a page that starts with the two [`Control`]s, then
/// the requests, then the answers.
#[derive(Clone, Copy, Debug)]
pub struct PairLayout<const REQUEST: usize, const ANSWER: usize> {
    capacity: usize,
}

impl<const REQUEST: usize, const ANSWER: usize> PairLayout<REQUEST, ANSWER> {
    /// The layout for rings of `capacity` entries each.
    pub const fn new(capacity: usize) -> Self {
        Self { capacity }
    }

    /// The size of the memory, in whole pages.
    pub const fn bytes(self) -> usize {
        let entries = self.capacity * (REQUEST + ANSWER) * size_of::<usize>();
        PAGE_SIZE + entries.next_multiple_of(PAGE_SIZE)
    }

    /// The request ring and the answer ring in the memory at `base`.
    ///
    /// # Safety
    /// `base` is page-aligned, and [`bytes`](Self::bytes) of writable memory stay mapped there for
    /// as long as the rings are used. This address space touches them only atomically.
    #[allow(unsafe_code)]
    pub unsafe fn rings<'m>(self, base: *mut u8) -> (Ring<'m, REQUEST>, Ring<'m, ANSWER>) {
        use core::slice::from_raw_parts;
        // SAFETY: the three parts are aligned and lie within `bytes()`, which the caller vouches
        // for. They consist of atomics, so any content and any concurrent write is valid.
        unsafe {
            let [first, second] = &*base.cast::<[Control; 2]>();
            let requests = base.add(PAGE_SIZE).cast::<[Word; REQUEST]>();
            let answers = requests.add(self.capacity).cast::<[Word; ANSWER]>();
            (
                Ring::new(first, from_raw_parts(requests, self.capacity)),
                Ring::new(second, from_raw_parts(answers, self.capacity)),
            )
        }
    }
}

#[cfg(not(rel4_loom))]
const _: () = assert!(size_of::<Control>() == 128);
