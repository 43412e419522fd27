//! The events behind the tool's setting `trace`.
//!
//! A kernel that was built with its feature `trace` keeps the latest events in a [`Ring`], which the
//! tool reads out of RAM after the run. It records its own, and threads add theirs with
//! [`Syscall::Trace`](crate::syscall::Syscall::Trace).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The kernel's symbol for its [`Ring`].
pub const SYMBOL: &str = "rel4_trace";

/// How many events that holds.
pub const CAPACITY: usize = 400_000;

/// The start of the ring. [`CAPACITY`] events follow, and event `n` is at `n % CAPACITY`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Ring {
    /// How many events there have been.
    pub count: u64,
    /// The rate of the `time` counter.
    pub ticks_per_second: u64,
}

crate::numbered! {
    /// What an [`Event`] stands for, and what its fields then hold.
    pub enum Kind: u16 {
        /// The thread made the syscall `id`. `label` is that of an invocation, or 0.
        Syscall = 1,
        /// The thread caused an exception.
        Exception = 2,
        /// The core took an interrupt.
        Interrupt = 3,
        /// The core left the kernel for the thread, whose name is `text`.
        Resume = 4,
        /// The core has nothing to do.
        Idle = 5,
        /// The kernel took `value` ticks for a request with `label` from the thread's syscall buffer.
        /// `text` is the thread's name.
        Request = 6,
        /// A poll of the task `id` began. That was spawned in the file `text`, on the line `value`.
        /// If that is 0, `text` is the task's name.
        PollBegins = 16,
        /// That poll ended, and the task waits for `text`.
        PollEnds = 17,
        /// A client queued a request with the token `value` and `label`, on the channel `id` to the
        /// server `text`. The next three have the same fields.
        CallSent = 18,
        /// The server took it.
        CallReceived = 19,
        /// The server queued its reply.
        ReplySent = 20,
        /// The client took that.
        ReplyReceived = 21,
        /// The client's end of the channel `id` closed, so its calls have failed.
        ClientClosed = 22,
        /// The server's end closed, so it sends no more replies.
        ServerClosed = 23,
    }
}

/// Threads may add events of this kind and later ones.
pub const FIRST_OF_THREADS: Kind = Kind::PollBegins;

/// Something that happened. [`Kind`] gives the meaning of the fields.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[expect(missing_docs)]
pub struct Event {
    /// By the `time` counter.
    pub time: u64,
    /// The address of the thread's TCB, or 0. The kernel fills in this and `core`.
    pub thread: u64,
    pub id: u64,
    pub value: u64,
    pub kind: u16,
    pub core: u16,
    pub label: u32,
    /// Padded with zeroes.
    pub text: [u8; 40],
}

impl Event {
    /// Its size in a message.
    pub const WORDS: usize = size_of::<Self>() / size_of::<usize>();

    /// One with no other field set. Of a longer `text` it keeps the end.
    pub fn new(kind: Kind, time: u64, text: &[u8]) -> Self {
        let mut event: Self = zerocopy::FromZeros::new_zeroed();
        (event.kind, event.time) = (kind as u16, time);
        let text = &text[text.len().saturating_sub(event.text.len())..];
        event.text[..text.len()].copy_from_slice(text);
        event
    }
}
