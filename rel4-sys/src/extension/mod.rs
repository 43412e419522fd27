//! What our kernel adds to seL4: syscall buffers, operations, user interrupts, the Sleep call and counters.

pub mod foreign;
pub mod operation;
pub mod ring;
pub mod syscall_buffer;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The oldest version of the extensions that the kernel serves. Programs for it expect this very number.
pub const EXTENSION_VERSION: usize = 1;
/// The version that this crate describes. Version 2 adds [operations](operation), 3 RunWorker, and 4
/// [foreign threads](foreign).
pub const LATEST_VERSION: usize = 4;
/// The feature bit that says guest interrupt files are usable.
pub const FEATURE_GUEST_FILES: usize = 1;
/// The feature bit that says the kernel keeps a [trace](crate::tool::trace).
pub const FEATURE_TRACE: usize = 2;
/// The feature bit that says the kernel has [MCS](crate::mcs), and our extensions to that.
pub const FEATURE_MCS: usize = 4;
/// The feature bit that says threads can take user interrupts from a [UINTC](crate::hardware::uintc).
pub const FEATURE_UINTC: usize = 8;
/// The word of `TCB_SetAbi` that chooses [`Abi::Smp`](crate::label::Abi::Smp).
pub const ABI_SMP: usize = 0;
/// The word that chooses [`Abi::Mcs`](crate::label::Abi::Mcs).
pub const ABI_MCS: usize = 1;

/// The ID of the BootInfo chunk that holds an [`Announcement`].
pub const CHUNK_EXTENSIONS: usize = 0x7265_6c34;

/// How the kernel tells the root task which extensions it has. From version 2 on, its
/// [`LATEST_VERSION`] follows in the next word. With [`FEATURE_UINTC`], the word after that is the slot of
/// the `UintrControl` capability: programs that know only guest files must not find it here.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Announcement {
    /// The kernel's [`EXTENSION_VERSION`].
    pub version: usize,
    /// Feature bits.
    pub features: usize,
    /// The slot of the `UintrControl` capability; 0 without [`FEATURE_GUEST_FILES`].
    pub uintr_control: usize,
}

bitflags::bitflags! {
    /// What a Sleep call does after signalling.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SleepFlags: usize {
        /// Carry out the caller's published requests on this core.
        const RUN = 1;
        /// Hand them to an idle core.
        const OFFLOAD = 2;
        /// Block until a signal or the deadline, unless this call answered a request.
        const WAIT = 4;
    }
}

/// A Sleep deadline that never comes.
pub const NO_DEADLINE: u64 = u64::MAX;
/// Asks ReadCounters for the sum over all cores.
pub const ALL_CORES: usize = usize::MAX;
/// The highest user-interrupt vector. The lowest is 1.
pub const MAX_VECTOR: usize = 63;
/// The number of entries in a sender table.
pub const SENDER_ENTRIES: usize = 256;
/// The highest vector in such an entry. The QEMU fork computes a sent vector's bit in a signed 32-bit word.
pub const MAX_SENT_VECTOR: usize = 30;
/// The most bytes that one ConsoleWrite syscall prints.
pub const MAX_CONSOLE_BYTES: usize = crate::message::MAX_WORDS * size_of::<usize>();

crate::numbered! {
    /// The position of each word that ReadCounters returns.
    pub enum Counter: usize {
        /// Entries by `ecall`.
        Syscall = 0,
        /// Entries by an exception.
        Fault = 1,
        /// Entries by the timer: ticks and deadlines.
        Timer = 2,
        /// Entries by an interrupt from another core.
        Ipi = 3,
        /// Entries by a device's interrupt.
        Device = 4,
        /// Entries by a doorbell on a watched guest file.
        GuestFile = 5,
        /// Entries by a trapped `wfi`.
        Wfi = 6,
        /// Requests taken from syscall buffers.
        RingRequests = 7,
        /// Those of them that ran on another core than their owner's.
        RemoteRequests = 8,
        /// Batches of answers published.
        RingBatches = 9,
        /// TLB shootdowns.
        Shootdowns = 10,
        /// Times that a core changed its address space or flushed its TLB.
        TlbChanges = 11,
        /// Runs of the scheduler, which the fast path does without.
        Schedules = 12,
        /// Requests that ran with the kernel's lock shared, so that other cores could go on.
        ParallelRequests = 13,
        /// Syscalls that did.
        ParallelSyscalls = 14,
    }
}

/// The number of counters.
pub const COUNTERS: usize = Counter::ALL.len();
/// How many leading counters count kernel entries.
pub const ENTRY_COUNTERS: usize = Counter::Wfi as usize + 1;
