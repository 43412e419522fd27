//! What seL4's MCS configuration adds, and the numbers that it changes.
//!
//! The other modules have the numbers of [`Abi::Smp`]. The methods of [`Abi`] here translate them.

use super::boot_info::{BootInfo, SlotRegion};
use super::fault::FaultLabel;
use super::label::Abi;
use super::object::{CapKind, ObjectType};
use super::syscall::Syscall;
use core::mem::offset_of;
use core::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The slot of the root task's scheduling context.
pub const ROOT_CONTEXT_SLOT: usize = 14;
/// The budget and the period of that context, in microseconds.
pub const ROOT_SLICE_MICROSECONDS: u64 = 5000;
/// `seL4_MinSchedContextBits`.
pub const MIN_CONTEXT_BITS: usize = 7;
/// `seL4_RefillSizeBytes`.
pub const REFILL_BYTES: usize = 16;
/// The refills that every scheduling context has room for.
pub const MIN_REFILLS: usize = 2;
/// The least budget or period, in microseconds.
pub const MIN_BUDGET_MICROSECONDS: u64 = 20;
/// The most scheduling contexts that lie one within the other, the outermost included. An extension.
pub const MAX_NESTING: usize = 8;

/// `seL4_MaxExtraRefills`, for a scheduling context of `1 << bits` bytes.
pub const fn max_extra_refills(bits: usize) -> usize {
    ((1 << bits) - (1 << MIN_CONTEXT_BITS)) / REFILL_BYTES
}

bitflags::bitflags! {
    /// `seL4_SchedContextFlag`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ContextFlags: usize {
        /// A period counts from when the thread unblocks, and not from each time that it gets its core.
        const SPORADIC = 1;
        /// Extension: signal the bound notification with the badge whenever the budget runs out.
        const SIGNAL_OVERRUN = 0x100;
    }
}

crate::numbered! {
    /// A syscall of IPC or scheduling under MCS. A reply object's address goes in `a6`.
    pub enum McsSyscall: isize {
        /// Send, then wait for the reply.
        Call = -1,
        /// Reply through the reply object, then receive with it.
        ReplyRecv = -2,
        /// Send to the capability in `t0` without blocking, then receive with the reply object.
        NBSendRecv = -3,
        /// Send to the capability in `a6` without blocking, then receive without a reply object.
        NBSendWait = -4,
        /// Send, signal or reply.
        Send = -5,
        /// Send only if a receiver is waiting.
        NBSend = -6,
        /// Receive with the reply object.
        Recv = -7,
        /// The same without blocking.
        NBRecv = -8,
        /// Receive without a reply object.
        Wait = -9,
        /// The same without blocking.
        NBWait = -10,
        /// Give up the rest of the budget that is available now.
        Yield = -11,
    }
}

/// How much lower the numbers of the debug syscalls are under MCS.
const DEBUG_SHIFT: isize = McsSyscall::ALL.len() as isize + Syscall::NBRecv as isize;

const OBJECT_TYPES: [ObjectType; 11] = {
    use ObjectType::*;
    [
        Untyped,
        Tcb,
        Endpoint,
        Notification,
        CNode,
        SchedContext,
        Reply,
        GigaPage,
        Page,
        MegaPage,
        PageTable,
    ]
};

impl Abi {
    /// The number of a syscall, unless this ABI has none that takes the same arguments. `Recv` and
    /// `NBRecv` become `Wait` and `NBWait` under MCS, after which there is no way to reply.
    pub const fn syscall_number(self, syscall: Syscall) -> Option<isize> {
        let mcs = match syscall {
            _ if !matches!(self, Self::Mcs) => return Some(syscall as isize),
            Syscall::Call => McsSyscall::Call,
            Syscall::Send => McsSyscall::Send,
            Syscall::NBSend => McsSyscall::NBSend,
            Syscall::Recv => McsSyscall::Wait,
            Syscall::NBRecv => McsSyscall::NBWait,
            Syscall::Yield => McsSyscall::Yield,
            Syscall::Reply | Syscall::ReplyRecv => return None,
            _ if syscall as isize <= Syscall::Sleep as isize => return Some(syscall as isize),
            _ => return Some(syscall as isize - DEBUG_SHIFT),
        };
        Some(mcs as isize)
    }

    /// The syscall to which [`syscall_number`](Self::syscall_number) gives this number.
    pub fn syscall(self, number: isize) -> Option<Syscall> {
        let has_it = |&syscall: &Syscall| self.syscall_number(syscall) == Some(number);
        Syscall::ALL.iter().copied().find(has_it)
    }

    /// The number of an object type in a retype.
    pub fn object_number(self, kind: ObjectType) -> usize {
        let position = OBJECT_TYPES.iter().position(|&own| own == kind);
        (position.filter(|_| self == Self::Mcs)).unwrap_or(kind as usize)
    }

    /// The object type that has this number in a retype, if there is one.
    #[inline]
    pub fn object_type(self, number: usize) -> Option<ObjectType> {
        const EXTENSIONS: Range<usize> =
            ObjectType::Operation as usize..ObjectType::SchedContext as usize;
        match self {
            Self::Mcs if !EXTENSIONS.contains(&number) => OBJECT_TYPES.get(number).copied(),
            _ => ObjectType::from_raw(number),
        }
    }

    /// Like [`ObjectType::size_bits`]. A notification is twice as large under MCS.
    #[inline]
    pub const fn size_bits(self, kind: ObjectType, argument: usize) -> usize {
        let is_doubled = matches!((self, kind), (Self::Mcs, ObjectType::Notification));
        kind.size_bits(argument) + is_doubled as usize
    }

    /// What `seL4_DebugCapIdentify` returns for this kind.
    #[inline]
    pub const fn kind_number(self, kind: CapKind) -> usize {
        // MCS has taken the numbers of our two extensions, so they change places with its own two.
        (match (self, kind) {
            (Self::Mcs, CapKind::SchedContext) => CapKind::UintrControl,
            (Self::Mcs, CapKind::SchedControl) => CapKind::Operation,
            (Self::Mcs, CapKind::UintrControl) => CapKind::SchedContext,
            (Self::Mcs, CapKind::Operation) => CapKind::SchedControl,
            _ => kind,
        }) as usize
    }

    /// The label of a fault's message, as a handler with this ABI gets it.
    #[inline]
    pub const fn fault_number(self, label: FaultLabel) -> usize {
        (match (self, label) {
            (Self::Mcs, FaultLabel::Timeout) => FaultLabel::Memory,
            (Self::Mcs, FaultLabel::Memory) => FaultLabel::Timeout,
            _ => label,
        }) as usize
    }
}

/// The fields of `seL4_BootInfo` under MCS, in an order that begins with those of the other ABIs.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct McsBootInfo {
    /// What every ABI has.
    pub common: BootInfo,
    /// The slots of the SchedControl capabilities, one for each core.
    pub sched_control: SlotRegion,
}

impl McsBootInfo {
    /// Puts the fields in seL4's order, where `sched_control` comes before `untyped`.
    pub fn to_sel4_order(&mut self) {
        self.moving_bytes().rotate_right(size_of::<SlotRegion>());
    }

    /// Undoes [`to_sel4_order`](Self::to_sel4_order).
    pub fn undo_sel4_order(&mut self) {
        self.moving_bytes().rotate_left(size_of::<SlotRegion>());
    }

    fn moving_bytes(&mut self) -> &mut [u8] {
        &mut self.as_mut_bytes()[offset_of!(BootInfo, untyped)..]
    }
}
