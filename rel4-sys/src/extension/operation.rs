//! Operations: kernel objects that wait on an endpoint or a notification in a thread's place.
//!
//! **How an end is reported.** The kernel writes the operation's [`Buffer`], its status last. Then it
//! sets the operation's token in its owner's [`Completions`], and signals the owner if those were
//! empty. So a signal is under way whenever a token is set, and the owner needs no flag to sleep.

use crate::extension::ring::{Line, Word};
use crate::message::{MAX_CAPS, MAX_WORDS};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The number of tokens. Several operations may have the same one.
pub const TOKENS: usize = BITS * BITS;
/// Where the [`Completions`] lie in the first frame of a syscall buffer.
pub const COMPLETIONS_OFFSET: usize = 256;

const BITS: usize = usize::BITS as usize;

crate::numbered! {
    /// How an operation ended.
    pub enum Status: usize {
        /// It has not. Its owner writes this before each start.
        Pending = 0,
        /// The message was taken, or a message, reply or signal has arrived.
        Done = 1,
        /// It was cancelled, or lost its owner, its buffer or its last capability. The badge is 1 if it
        /// was a call that had been received, and else 0.
        Cancelled = 2,
        /// Its endpoint or notification was deleted, or the sends of its badge were cancelled. A
        /// thread would make its syscall again.
        Interrupted = 3,
        /// Its call was received, and nobody has the right to answer it.
        Unanswered = 4,
        /// A capability that it names is missing, is of the wrong kind, or lacks a right.
        Refused = 5,
    }
}

/// An [`IpcBuffer`](crate::message::IpcBuffer) that two sides may write to at any time.
#[derive(Debug)]
#[repr(C, align(16))]
pub struct SharedIpcBuffer {
    /// An operation's message info. A thread has it in a register.
    pub tag: Word,
    /// The message. A thread has the first four words in registers.
    pub words: [Word; MAX_WORDS],
    /// Unused by the kernel.
    pub user_data: Word,
    /// Extra capabilities going out, badges of unwrapped ones coming in.
    pub caps_or_badges: [Word; MAX_CAPS],
    /// The CNode that receives a capability.
    pub receive_cnode: Word,
    /// The slot in that CNode.
    pub receive_index: Word,
    /// The depth of that slot.
    pub receive_depth: Word,
}

/// The memory that an operation sends from and receives into.
#[derive(Debug)]
#[repr(C)]
pub struct Buffer {
    status: Word,
    /// The sender's badge, or the bits of a signal.
    pub badge: Word,
    /// The message.
    pub message: SharedIpcBuffer,
}

impl Buffer {
    /// How many fit in a frame of 4 KiB. None may cross the end of its frame.
    pub const PER_PAGE: usize = crate::PAGE_SIZE / size_of::<Self>();

    /// The status. Once that is not `Pending`, the rest of the buffer is complete.
    #[inline]
    pub fn status(&self) -> Option<Status> {
        // Pairs with the Release in `set_status`.
        Status::from_raw(self.status.0.load(Acquire))
    }

    /// Whether the status is `Pending`.
    #[inline]
    pub fn is_pending(&self) -> bool {
        self.status.0.load(Acquire) == Status::Pending as usize
    }

    /// Makes the kernel refuse a start that it has not seen yet. One that it has seen is not affected.
    pub fn withdraw(&self) {
        let (pending, cancelled) = (Status::Pending as usize, Status::Cancelled as usize);
        let _ = (self.status.0).compare_exchange(pending, cancelled, Relaxed, Relaxed);
    }

    /// Writes the status, after everything else.
    #[inline]
    pub fn set_status(&self, status: Status) {
        self.status.0.store(status as usize, Release);
    }
}

/// The set of tokens whose operations have ended. Zeroed memory is the empty set.
#[derive(Debug)]
#[repr(C)]
pub struct Completions {
    /// Bit `n` is set after any bit of `groups[n]`.
    summary: Line,
    groups: [Word; BITS],
}

impl Completions {
    /// Adds a token. True if the caller must now signal the owner.
    #[inline]
    #[must_use]
    pub fn insert(&self, token: usize) -> bool {
        let group = token / BITS % BITS;
        // Each pairs with an Acquire in `take`, which goes through the two in the other order.
        self.groups[group].0.fetch_or(1 << (token % BITS), Release);
        self.summary.0.0.fetch_or(1 << group, Release) == 0
    }

    /// Whether there is no token. Writes nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.summary.0.0.load(Relaxed) == 0
    }

    /// Removes every token, and calls `each` with it.
    #[inline]
    pub fn take(&self, mut each: impl FnMut(usize)) {
        let mut groups = self.summary.0.0.swap(0, Acquire);
        while groups != 0 {
            let group = groups.trailing_zeros() as usize;
            let mut bits = self.groups[group].0.swap(0, Acquire);
            while bits != 0 {
                each(group * BITS + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
            groups &= groups - 1;
        }
    }
}

impl Default for Completions {
    fn default() -> Self {
        Self {
            summary: Line::default(),
            groups: core::array::from_fn(|_| Word::default()),
        }
    }
}

#[cfg(not(rel4_loom))]
const _: () = {
    use crate::message::IpcBuffer;
    use core::mem::offset_of;
    type Shared = SharedIpcBuffer;
    assert!(offset_of!(Shared, words) == offset_of!(IpcBuffer, words));
    assert!(offset_of!(Shared, caps_or_badges) == offset_of!(IpcBuffer, caps_or_badges));
    assert!(offset_of!(Shared, receive_depth) == offset_of!(IpcBuffer, receive_depth));
    assert!(offset_of!(Buffer, message) == 16 && size_of::<Buffer>() == 1040);
    assert!(offset_of!(Completions, groups) == 64);
};
