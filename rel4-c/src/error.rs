//! The one error type of the C interface.

use core::ffi::CStr;

pub type Result<T = ()> = core::result::Result<T, Error>;

/// Why a function or an entry failed. The numbers up to 10 are those of `seL4_Error`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[expect(clippy::enum_variant_names, reason = "seL4 has these names")]
pub enum Error {
    /// No error.
    #[default]
    None = 0,
    /// `seL4_InvalidArgument`.
    InvalidArgument = 1,
    /// `seL4_InvalidCapability`.
    InvalidCapability = 2,
    /// `seL4_IllegalOperation`.
    IllegalOperation = 3,
    /// `seL4_RangeError`.
    RangeError = 4,
    /// `seL4_AlignmentError`.
    AlignmentError = 5,
    /// `seL4_FailedLookup`.
    FailedLookup = 6,
    /// `seL4_TruncatedMessage`.
    TruncatedMessage = 7,
    /// `seL4_DeleteFirst`.
    DeleteFirst = 8,
    /// `seL4_RevokeFirst`.
    RevokeFirst = 9,
    /// `seL4_NotEnoughMemory`.
    NotEnoughMemory = 10,
    /// A pointer is null.
    NullPointer = 32,
    /// This is not the start-up record of a parent with this version of the SDK.
    BadRecord = 33,
    /// The ring has no such operation: `config.operations` sets how many it has.
    NoSuchOperation = 34,
    /// The call cannot be answered: the endpoint's capability lacks GrantReply, or the server has lost
    /// the right to reply.
    NoReplyRight = 35,
    /// A channel's capacity or buffer bytes are not a power of two in their range.
    BadOptions = 36,
    /// A server's name is UTF-8 of at most 64 bytes.
    BadName = 37,
    /// The ring has no such listener, request, or channel of that side.
    BadHandle = 38,
    /// The entry was submitted without being prepared.
    Unprepared = 39,
    /// The kernel has no syscall buffers, or the ring has lost its own.
    NoExtensions = 40,
    /// The ring has no channels: `config.broker` or `config.channels` is 0.
    NoBroker = 41,
    /// The ring has used all of `config.slots`.
    OutOfSlots = 42,
    /// The ring has used all of `config.channels`, its 16 listeners, or its addresses.
    OutOfChannels = 43,
    /// The process has as many channels, names or threads as the broker allows.
    Quota = 44,
    /// The parent has not allowed this process to use or serve that name.
    Denied = 45,
    /// Another server listens under this name.
    NameInUse = 46,
    /// The server has another protocol number, or shares its name with other options.
    VersionMismatch = 47,
    /// The channel is closed, or the peer is gone or has broken the rules.
    Disconnected = 48,
    /// The server dropped the request.
    Unanswered = 49,
    /// A message, or its buffer, is larger than the room for it.
    TooLarge = 50,
    /// A message on a channel carried a capability, which C cannot receive.
    UnsupportedCapability = 51,
    /// A message on a channel carried shared memory or a client, which C cannot receive.
    UnsupportedTransfer = 52,
    /// Another entry is using the operation.
    Busy = 53,
    /// The endpoint or notification was deleted, or the sends of its badge were cancelled.
    Interrupted = 54,
    /// A capability of the operation is missing, is of the wrong kind, or lacks a right.
    Refused = 55,
    /// The entry was cancelled.
    Cancelled = 56,
    /// No waiting entry has this user data.
    NotFound = 57,
    /// The deadline came before the wait ended.
    TimedOut = 58,
    /// No entry is in use, so no completion can come.
    NothingInFlight = 59,
    /// All entries are in use, and a completion waits for `rel4_cqe_seen`.
    UnseenCompletion = 60,
    /// An entry was prepared twice, or changed after its submission: take a new one each time.
    ReusedEntry = 61,
    /// Only a channel's call, send or reply sends a buffer, and only its call or receive gets one.
    BadBuffer = 62,
    /// This kind of entry has a result, which `rel4_sqe_skip_success` would lose.
    BadSkip = 63,
    /// The thread has a ring already, or a syscall buffer or a bound notification of its own.
    HasRing = 80,
    /// `config.ipc_buffer` is null or is not aligned to 1024 bytes.
    ConfigIpcBuffer = 81,
    /// `config.tcb` is not a TCB.
    ConfigTcb = 82,
    /// `config.cnode` is not the thread's root CNode.
    ConfigCnode = 83,
    /// `config.vspace` is not an address space.
    ConfigVspace = 84,
    /// `config.untyped` is not untyped RAM.
    ConfigUntyped = 85,
    /// `config.first_slot` and `config.slots` cover a slot that is occupied or does not exist.
    ConfigSlots = 86,
    /// `config.address` does not start an aligned GiB that has no page table.
    ConfigAddress = 87,
    /// `config.entries` is not from 1 to 8192.
    ConfigEntries = 88,
    /// `config.operations` is over 4096.
    ConfigOperations = 89,
    /// `config.channels` is over 256.
    ConfigChannels = 90,
    /// `config.broker` is neither 0 nor the broker's endpoint.
    ConfigBroker = 91,
    /// `config.uintr_control` is neither 0 nor a UintrControl capability.
    ConfigUintrControl = 92,
    /// `config.untyped` has too little memory left.
    OutOfMemory = 93,
    /// The kernel has only version 1 of the extensions, so `config.operations` must be 0.
    OldKernel = 94,
}

#[rustfmt::skip]
const TEXTS: &[(Error, &CStr)] = &[
    (Error::None, c"no error"),
    (Error::InvalidArgument, c"seL4 error InvalidArgument"),
    (Error::InvalidCapability, c"seL4 error InvalidCapability"),
    (Error::IllegalOperation, c"seL4 error IllegalOperation"),
    (Error::RangeError, c"seL4 error RangeError"),
    (Error::AlignmentError, c"seL4 error AlignmentError"),
    (Error::FailedLookup, c"seL4 error FailedLookup"),
    (Error::TruncatedMessage, c"seL4 error TruncatedMessage"),
    (Error::DeleteFirst, c"seL4 error DeleteFirst"),
    (Error::RevokeFirst, c"seL4 error RevokeFirst"),
    (Error::NotEnoughMemory, c"seL4 error NotEnoughMemory"),
    (Error::NullPointer, c"a pointer is null"),
    (Error::BadRecord, c"this is not the start-up record of a parent with this version of the SDK"),
    (Error::NoSuchOperation, c"the ring has no such operation: config.operations sets how many it has"),
    (Error::NoReplyRight, c"the call cannot be answered: the endpoint's capability lacks GrantReply, or the server has lost the right to reply"),
    (Error::BadOptions, c"a channel's capacity or buffer bytes are not a power of two in their range"),
    (Error::BadName, c"a server's name is UTF-8 of at most 64 bytes"),
    (Error::BadHandle, c"the ring has no such listener, request, or channel of that side"),
    (Error::Unprepared, c"the entry was submitted without being prepared"),
    (Error::NoExtensions, c"the kernel has no syscall buffers, or the ring has lost its own"),
    (Error::NoBroker, c"the ring has no channels: config.broker or config.channels is 0"),
    (Error::OutOfSlots, c"the ring has used all of config.slots"),
    (Error::OutOfChannels, c"the ring has used all of config.channels, its 16 listeners, or its addresses"),
    (Error::Quota, c"the process has as many channels, names or threads as the broker allows"),
    (Error::Denied, c"the parent has not allowed this process to use or serve that name"),
    (Error::NameInUse, c"another server listens under this name"),
    (Error::VersionMismatch, c"the server has another protocol number, or shares its name with other options"),
    (Error::Disconnected, c"the channel is closed, or the peer is gone or has broken the rules"),
    (Error::Unanswered, c"the server dropped the request"),
    (Error::TooLarge, c"a message, or its buffer, is larger than the room for it"),
    (Error::UnsupportedCapability, c"a message on a channel carried a capability, which C cannot receive"),
    (Error::UnsupportedTransfer, c"a message on a channel carried shared memory or a client, which C cannot receive"),
    (Error::Busy, c"another entry is using the operation"),
    (Error::Interrupted, c"the endpoint or notification was deleted, or the sends of its badge were cancelled"),
    (Error::Refused, c"a capability of the operation is missing, is of the wrong kind, or lacks a right"),
    (Error::Cancelled, c"the entry was cancelled"),
    (Error::NotFound, c"no waiting entry has this user data"),
    (Error::TimedOut, c"the deadline came before the wait ended"),
    (Error::NothingInFlight, c"no entry is in use, so no completion can come"),
    (Error::UnseenCompletion, c"all entries are in use, and a completion waits for rel4_cqe_seen"),
    (Error::ReusedEntry, c"an entry was prepared twice, or changed after its submission: take a new one each time"),
    (Error::BadBuffer, c"only a channel's call, send or reply sends a buffer, and only its call or receive gets one"),
    (Error::BadSkip, c"this kind of entry has a result, which rel4_sqe_skip_success would lose"),
    (Error::HasRing, c"the thread has a ring already, or a syscall buffer or a bound notification of its own"),
    (Error::ConfigIpcBuffer, c"config.ipc_buffer is null or is not aligned to 1024 bytes"),
    (Error::ConfigTcb, c"config.tcb is not a TCB"),
    (Error::ConfigCnode, c"config.cnode is not the thread's root CNode"),
    (Error::ConfigVspace, c"config.vspace is not an address space"),
    (Error::ConfigUntyped, c"config.untyped is not untyped RAM"),
    (Error::ConfigSlots, c"config.first_slot and config.slots cover a slot that is occupied or does not exist"),
    (Error::ConfigAddress, c"config.address does not start an aligned GiB that has no page table"),
    (Error::ConfigEntries, c"config.entries is not from 1 to 8192"),
    (Error::ConfigOperations, c"config.operations is over 4096"),
    (Error::ConfigChannels, c"config.channels is over 256"),
    (Error::ConfigBroker, c"config.broker is neither 0 nor the broker's endpoint"),
    (Error::ConfigUintrControl, c"config.uintr_control is neither 0 nor a UintrControl capability"),
    (Error::OutOfMemory, c"config.untyped has too little memory left"),
    (Error::OldKernel, c"the kernel has only version 1 of the extensions, so config.operations must be 0"),
];

fn find(number: usize) -> Option<&'static (Error, &'static CStr)> {
    TEXTS.iter().find(|&&(error, _)| error as usize == number)
}

pub fn text(number: usize) -> &'static CStr {
    find(number).map_or(c"unknown error", |&(_, text)| text)
}

/// What the label of the kernel's reply says.
#[inline]
pub fn check_label(label: usize) -> Result {
    match label {
        0 => Ok(()),
        _ => Err(find(label).map_or(Error::IllegalOperation, |&(error, _)| error)),
    }
}

pub fn require(holds: bool, otherwise: Error) -> Result {
    holds.then_some(()).ok_or(otherwise)
}

impl From<Result> for Error {
    fn from(result: Result) -> Self {
        result.err().unwrap_or(Self::None)
    }
}
