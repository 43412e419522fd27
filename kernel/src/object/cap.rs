//! Capabilities: what they name, and how one is made from another.

use super::operation::Operation;
use super::queue::{Notification, WaitQueue};
use super::reference::Ref;
use super::sched_context::SchedContext;
use super::slot::{Slot, Slots, SlotsStart};
use super::table::{AsidPool, Mapping, Space, Table};
use super::thread::Thread;
use super::uintc::{Receiver, SenderTable};
use super::waiter::Waiter;
use crate::abi::IS_MCS;
use crate::arch::paging::Level;
use core::ops::Range;
use rel4_sys::PAGE_BITS;
use rel4_sys::object::{CapKind, MIN_UNTYPED_BITS, Rights, SLOT_BITS};

/// The authority to use one object. Zeroed memory is [`Cap::Null`].
///
/// Fields go from small to large, so that each variant fits in two words.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u8)]
pub enum Cap {
    #[default]
    Null = 0,
    /// An [`Untyped`], packed.
    Untyped {
        bits: u8,
        device: bool,
        base_high: u8,
        base_low: u32,
        used: u32,
        zeroed: u32,
    },
    Endpoint {
        rights: CapRights,
        endpoint: Ref<WaitQueue>,
        badge: usize,
    },
    Notification {
        rights: CapRights,
        notification: Ref<Notification>,
        badge: usize,
    },
    Reply {
        grant: bool,
        caller: Ref<Waiter>,
    },
    /// Made only by [`Cap::cnode`], which keeps `start` and `radix` together.
    CNode {
        radix: u8,
        guard_bits: u8,
        start: SlotsStart,
        guard: usize,
    },
    Thread(Ref<Thread>),
    Frame {
        level: Level,
        device: bool,
        rights: CapRights,
        page: u32,
        mapping: Option<Mapping>,
    } = Self::FRAME_DISCRIMINANT,
    Table {
        table: Ref<Table>,
        mapping: Option<Mapping>,
    },
    AsidControl,
    AsidPool {
        index: u8,
        pool: Ref<AsidPool>,
    },
    IrqControl,
    IrqHandler(u8),
    Domain,
    UintrControl,
    Operation(Ref<Operation>),
    SchedContext {
        bits: u8,
        context: Ref<SchedContext>,
    },
    /// For the core of this number.
    SchedControl(u8),
    ReplyObject {
        grant: bool,
        object: Ref<Slot>,
    },
    /// Only inside a reply object: the thread that receives with it.
    Receiver(Ref<Thread>),
    UintrReceiver(Ref<Receiver>),
    SenderTable(Ref<SenderTable>),
}

/// [`Rights`] in one byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CapRights(u8);

impl CapRights {
    pub const ALL: Self = Self(Rights::all().bits() as u8);

    #[inline]
    pub fn get(self) -> Rights {
        Rights::from_bits_retain(self.0.into())
    }

    #[inline]
    pub fn allow(self, rights: Rights) -> bool {
        self.get().contains(rights)
    }

    /// Whether a call with these rights can be answered.
    #[inline]
    pub fn allow_reply(self) -> bool {
        self.get().intersects(Rights::GRANT | Rights::GRANT_REPLY)
    }

    #[inline]
    pub fn masked(self, mask: usize) -> Self {
        Self(self.0 & mask as u8)
    }

    /// The rights that a frame is left with: no page can be written but not read.
    #[inline]
    pub fn masked_for_frame(self, mask: usize) -> Self {
        let rights = self.masked(mask);
        if rights.allow(Rights::READ) {
            rights
        } else {
            Self(0)
        }
    }
}

/// The content of an untyped capability.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Untyped {
    pub base: usize,
    pub bits: u8,
    pub device: bool,
    /// The offset below which the memory is handed out.
    pub used: usize,
    /// The memory between `used` and this offset is known to be zero.
    pub zeroed: usize,
}

impl Untyped {
    /// The largest size whose offsets fit the packed form. Boot makes no larger one.
    pub const MAX_BITS: u8 = 35;

    pub fn new(base: usize, bits: u8, device: bool) -> Self {
        Self {
            base,
            bits,
            device,
            used: 0,
            zeroed: 0,
        }
    }

    pub fn size(self) -> usize {
        1 << self.bits
    }

    pub fn range(self) -> Range<usize> {
        self.base..self.base + self.size()
    }

    /// The same memory with nothing left to hand out.
    pub fn exhausted(self) -> Self {
        Self {
            used: self.size(),
            ..self
        }
    }

    #[inline]
    pub fn pack(self) -> Cap {
        let base = self.base >> MIN_UNTYPED_BITS;
        Cap::Untyped {
            bits: self.bits,
            device: self.device,
            base_high: (base >> u32::BITS) as u8,
            base_low: base as u32,
            used: (self.used >> MIN_UNTYPED_BITS) as u32,
            zeroed: (self.zeroed >> MIN_UNTYPED_BITS) as u32,
        }
    }
}

impl Cap {
    pub(super) const FRAME_DISCRIMINANT: u8 = 7;

    pub fn cnode(slots: Slots, guard: usize, guard_bits: u8) -> Self {
        Self::CNode {
            radix: slots.radix(),
            guard_bits,
            start: slots.start(),
            guard,
        }
    }

    /// The slots of a CNode.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn slots(self) -> Option<Slots> {
        let Self::CNode { start, radix, .. } = self else {
            return None;
        };
        // SAFETY: `cnode` took both from one array, and `mutated` changes only the guard.
        Some(unsafe { Slots::from_parts(start, radix) })
    }

    /// An unmapped frame with all rights.
    pub fn frame(address: usize, level: Level, device: bool) -> Self {
        Self::Frame {
            level,
            device,
            rights: CapRights::ALL,
            page: (address >> PAGE_BITS) as u32,
            mapping: None,
        }
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    #[inline]
    pub fn untyped(self) -> Option<Untyped> {
        let Self::Untyped {
            bits,
            device,
            base_high,
            base_low,
            used,
            zeroed,
        } = self
        else {
            return None;
        };
        Some(Untyped {
            base: (usize::from(base_high) << u32::BITS | base_low as usize) << MIN_UNTYPED_BITS,
            bits,
            device,
            used: (used as usize) << MIN_UNTYPED_BITS,
            zeroed: (zeroed as usize) << MIN_UNTYPED_BITS,
        })
    }

    /// The address space that this capability claims to be the root of. The ASID table decides.
    #[inline]
    pub fn space(self) -> Option<Space> {
        match self {
            Self::Table {
                table,
                mapping: Some(mapping),
            } => Some(Space {
                root: table,
                asid: mapping.asid(),
            }),
            _ => None,
        }
    }

    pub fn kind(self) -> CapKind {
        match self {
            Self::Null => CapKind::Null,
            Self::Untyped { .. } => CapKind::Untyped,
            Self::Endpoint { .. } => CapKind::Endpoint,
            Self::Notification { .. } => CapKind::Notification,
            Self::Reply { .. } | Self::ReplyObject { .. } | Self::Receiver(_) => CapKind::Reply,
            Self::CNode { .. } => CapKind::CNode,
            Self::Thread(_) => CapKind::Tcb,
            Self::Frame { .. } => CapKind::Frame,
            Self::Table { .. } => CapKind::PageTable,
            Self::AsidControl => CapKind::AsidControl,
            Self::AsidPool { .. } => CapKind::AsidPool,
            Self::IrqControl => CapKind::IrqControl,
            Self::IrqHandler(_) => CapKind::IrqHandler,
            Self::Domain => CapKind::Domain,
            Self::UintrControl => CapKind::UintrControl,
            Self::Operation(_) => CapKind::Operation,
            Self::SchedContext { .. } => CapKind::SchedContext,
            Self::SchedControl(_) => CapKind::SchedControl,
            Self::UintrReceiver(_) => CapKind::UintrReceiver,
            Self::SenderTable(_) => CapKind::SenderTable,
        }
    }

    /// The physical memory that the object occupies, if it has any.
    #[inline]
    pub fn memory(self) -> Option<Range<usize>> {
        fn of<T>(object: Ref<T>) -> (usize, usize) {
            (object.physical(), size_of::<T>())
        }
        let (base, size) = match self {
            Self::Untyped { .. } => return self.untyped().map(Untyped::range),
            Self::Endpoint { endpoint, .. } => of(endpoint),
            Self::Notification { notification, .. } => of(notification),
            Self::CNode { start, radix, .. } => {
                (start.physical(), 1 << (usize::from(radix) + SLOT_BITS))
            }
            Self::Thread(thread) => of(thread),
            Self::Operation(operation) => of(operation),
            Self::UintrReceiver(receiver) => of(receiver),
            Self::SenderTable(table) => of(table),
            Self::Frame { page, level, .. } => ((page as usize) << PAGE_BITS, level.size()),
            Self::Table { table, .. } => of(table),
            Self::AsidPool { pool, .. } => of(pool),
            Self::SchedContext { bits, context } if IS_MCS => (context.physical(), 1 << bits),
            Self::ReplyObject { object, .. } if IS_MCS => of(object),
            _ => return None,
        };
        Some(base..base + size)
    }

    pub fn same_object(self, other: Self) -> bool {
        match (self, other) {
            (Self::IrqHandler(ours), Self::IrqHandler(theirs)) => ours == theirs,
            (Self::SchedControl(ours), Self::SchedControl(theirs)) if IS_MCS => ours == theirs,
            _ => self.kind() == other.kind() && self.memory() == other.memory(),
        }
    }

    /// Whether `other` names this object, or one that is made from it.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        match (self.untyped(), self, other) {
            (Some(untyped), ..) => other.memory().is_some_and(|inner| {
                untyped.base <= inner.start && inner.end <= untyped.range().end
            }),
            (None, Self::IrqControl, Self::IrqHandler(_)) => true,
            _ => self.same_object(other),
        }
    }

    /// The badge, which is 0 if there is none.
    #[inline]
    pub fn badge(self) -> usize {
        match self {
            Self::Endpoint { badge, .. } | Self::Notification { badge, .. } => badge,
            _ => 0,
        }
    }

    /// Keeps only the rights in `mask`.
    pub fn with_rights(mut self, mask: usize) -> Self {
        match &mut self {
            Self::Endpoint { rights, .. } | Self::Notification { rights, .. } => {
                *rights = rights.masked(mask);
            }
            Self::Frame { rights, .. } => *rights = rights.masked_for_frame(mask),
            Self::ReplyObject { grant, .. } if IS_MCS => *grant &= mask & Rights::GRANT.bits() != 0,
            _ => {}
        }
        self
    }

    /// Applies the data word of a mint: a first badge, or a guard.
    pub fn minted(mut self, data: usize) -> Option<Self> {
        match &mut self {
            Self::Endpoint { badge, .. } | Self::Notification { badge, .. } if *badge == 0 => {
                *badge = data;
                Some(self)
            }
            _ => self.mutated(data),
        }
    }

    /// Applies the data word of a move, which may change a guard but never a badge.
    pub fn mutated(mut self, data: usize) -> Option<Self> {
        match &mut self {
            Self::Endpoint { .. } | Self::Notification { .. } => return None,
            Self::CNode {
                radix,
                guard_bits,
                guard,
                ..
            } => {
                *guard_bits = (data % 64) as u8;
                *guard = (data / 64) & ((1 << *guard_bits) - 1);
                if u32::from(*guard_bits + *radix) > usize::BITS {
                    return None;
                }
            }
            _ => {}
        }
        Some(self)
    }

    /// The same frame or page table, recorded as mapped there.
    #[inline]
    pub fn with_mapping(mut self, new: Option<Mapping>) -> Self {
        if let Self::Frame { mapping, .. } | Self::Table { mapping, .. } = &mut self {
            *mapping = new;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::slot::leak_slots;
    use proptest::prelude::*;
    use rel4_sys::object::cnode_guard;

    #[test]
    fn a_guard_and_its_cnode_fit_in_an_address() {
        let cnode = Cap::cnode(leak_slots(4), 0, 0);
        assert!(cnode.mutated(cnode_guard(0, 60)).is_some());
        assert_eq!(cnode.mutated(cnode_guard(0, 61)), None);
        assert!(matches!(
            cnode.mutated(cnode_guard(0xff, 4)),
            Some(Cap::CNode { guard: 0xf, .. })
        ));
    }

    proptest! {
        #[test]
        fn packing_an_untyped_loses_nothing(
            base in 0..1usize << 35,
            used in 0..=1usize << 31,
            zeroed in 0..=1usize << 31,
            device: bool,
        ) {
            let [base, used, zeroed] = [base, used, zeroed].map(|units| units << MIN_UNTYPED_BITS);
            let untyped = Untyped { base, bits: Untyped::MAX_BITS, device, used, zeroed };
            prop_assert_eq!(untyped.pack().untyped(), Some(untyped));
        }
    }
}
