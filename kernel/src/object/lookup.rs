//! From a capability address to its slot.

use super::cap::Cap;
use super::queue::Notification;
use super::reference::Ref;
use super::slot::Slot;
use super::thread::{Role, Thread};
use rel4_sys::error::{KernelError, LookupFailure};
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::message::MAX_CAPS;
use rel4_sys::object::Rights;

const ADDRESS_BITS: usize = usize::BITS as usize;

/// Follows the low `bits_left` bits of `address`, at least one, until they run out or a slot holds
/// no CNode. Returns that slot and the bits left. Each level takes a bit, so this is bounded.
fn resolve(
    root: Cap,
    address: usize,
    mut bits_left: usize,
) -> Result<(Ref<Slot>, usize), LookupFailure> {
    let mut node = root;
    let mut found = Err(LookupFailure::InvalidRoot);
    while let Cap::CNode {
        radix,
        guard_bits,
        guard,
        ..
    } = node
        && let Some(slots) = node.slots()
    {
        let guard_bits = usize::from(guard_bits);
        let after_guard = bits_left.wrapping_sub(guard_bits);
        let in_address = address.wrapping_shr(after_guard as u32) & ((1 << guard_bits) - 1);
        if guard_bits > bits_left || in_address != guard {
            return Err(LookupFailure::GuardMismatch {
                bits_left,
                guard,
                guard_bits,
            });
        }
        if usize::from(radix) > after_guard {
            return Err(LookupFailure::DepthMismatch {
                bits_left,
                bits_found: guard_bits + usize::from(radix),
            });
        }
        bits_left = after_guard - usize::from(radix);
        let slot = slots.get(address >> bits_left);
        if bits_left == 0 {
            return Ok((slot, 0));
        }
        found = Ok((slot, bits_left));
        node = slot.cap();
    }
    found
}

impl Thread {
    /// The slot that a syscall means by `cptr`.
    #[inline(always)]
    pub fn lookup(&self, cptr: usize) -> Result<Ref<Slot>, LookupFailure> {
        self.find(cptr)
            .ok_or_else(|| self.resolve(cptr).expect_err("it just failed"))
    }

    /// Like [`lookup`](Self::lookup), for callers that need no reason.
    #[inline(always)]
    pub fn find(&self, cptr: usize) -> Option<Ref<Slot>> {
        (self.find_in_root(cptr)).or_else(|| self.find_by_walking(cptr))
    }

    /// Most CSpaces are one CNode, whose guard takes up the rest of the address. This finds a slot
    /// only in such a one, and reads no slot of it.
    #[inline(always)]
    pub fn find_in_root(&self, cptr: usize) -> Option<Ref<Slot>> {
        let root = self.cspace().cap();
        if let Cap::CNode {
            radix,
            guard_bits,
            guard,
            ..
        } = root
            && let Some(slots) = root.slots()
            && usize::from(radix) + usize::from(guard_bits) == ADDRESS_BITS
        {
            return slots.try_get(cptr ^ guard << radix);
        }
        None
    }

    /// The notification at `cptr` and its badge, if the thread may signal it.
    #[inline(always)]
    pub fn find_signal(&self, cptr: usize) -> Option<(Ref<Notification>, usize)> {
        match self.find(cptr)?.cap() {
            Cap::Notification {
                rights,
                notification,
                badge,
            } if rights.allow(Rights::WRITE) => Some((notification, badge)),
            _ => None,
        }
    }

    #[cold]
    #[inline(never)]
    fn find_by_walking(&self, cptr: usize) -> Option<Ref<Slot>> {
        self.resolve(cptr).ok()
    }

    #[cold]
    fn resolve(&self, cptr: usize) -> Result<Ref<Slot>, LookupFailure> {
        resolve(self.cspace().cap(), cptr, ADDRESS_BITS).map(|(slot, _)| slot)
    }
}

/// The slots of a message's extra capabilities.
pub struct ExtraCaps {
    slots: [Ref<Slot>; MAX_CAPS],
    count: usize,
}

impl ExtraCaps {
    /// Looks up capability addresses. A failure comes with the address.
    #[inline(always)]
    pub fn find(
        thread: Ref<Thread>,
        cptrs: impl Iterator<Item = usize>,
    ) -> Result<Self, (usize, LookupFailure)> {
        let mut caps = Self {
            slots: [thread.slot(Role::CSpace); _],
            count: 0,
        };
        for (slot, cptr) in caps.slots.iter_mut().zip(cptrs) {
            *slot = thread.lookup(cptr).map_err(|failure| (cptr, failure))?;
            caps.count += 1;
        }
        Ok(caps)
    }

    /// Looks up those of the message that the thread is sending.
    #[inline(always)]
    pub fn of_message(thread: Ref<Thread>) -> Result<Self, (usize, LookupFailure)> {
        let count = thread.context.info().caps();
        Self::in_buffer(thread, thread.send_buffer.get(), count)
    }

    /// Looks up the first `count` addresses of an IPC buffer.
    #[inline(always)]
    pub fn in_buffer(
        thread: Ref<Thread>,
        buffer: Option<Ref<SharedIpcBuffer>>,
        count: usize,
    ) -> Result<Self, (usize, LookupFailure)> {
        let cptrs = match &buffer {
            Some(buffer) => &buffer.caps_or_badges[..count],
            None => &[],
        };
        Self::find(thread, cptrs.iter().map(|cptr| cptr.get()))
    }

    #[inline]
    pub fn slots(&self) -> &[Ref<Slot>] {
        &self.slots[..self.count]
    }
}

/// Which end of an operation a slot is, for the error's sake.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Source,
    Destination,
}

impl End {
    pub fn failed(self, failure: LookupFailure) -> KernelError {
        KernelError::FailedLookup {
            source: self == Self::Source,
            failure,
        }
    }

    /// The error for finding nothing with so many bits left.
    pub fn missing(self, bits_left: usize) -> KernelError {
        self.failed(LookupFailure::MissingCapability { bits_left })
    }

    /// The slot at exactly `depth` bits of `index` below `root`.
    pub fn find(self, root: Cap, index: usize, depth: usize) -> Result<Ref<Slot>, KernelError> {
        if !matches!(root, Cap::CNode { .. }) {
            return Err(self.failed(LookupFailure::InvalidRoot));
        }
        if !(1..=ADDRESS_BITS).contains(&depth) {
            return Err(KernelError::RangeError {
                min: 1,
                max: ADDRESS_BITS,
            });
        }
        match resolve(root, index, depth) {
            Ok((slot, 0)) => Ok(slot),
            Ok((_, bits_left)) => Err(self.failed(LookupFailure::DepthMismatch {
                bits_left,
                bits_found: 0,
            })),
            Err(failure) => Err(self.failed(failure)),
        }
    }
}

/// Finds a destination slot, which must be empty.
pub fn find_empty(root: Cap, index: usize, depth: usize) -> Result<Ref<Slot>, KernelError> {
    require_empty(End::Destination.find(root, index, depth)?)
}

#[inline]
pub fn require_empty(slot: Ref<Slot>) -> Result<Ref<Slot>, KernelError> {
    if slot.is_empty() {
        Ok(slot)
    } else {
        Err(KernelError::DeleteFirst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::reference::leak;
    use crate::object::slot::{Slots, leak_slots};
    use proptest::prelude::*;

    fn cnode(radix: u8, guard: usize, guard_bits: u8) -> (Cap, Slots) {
        let slots = leak_slots(radix);
        (Cap::cnode(slots, guard, guard_bits), slots)
    }

    #[test]
    fn each_way_to_miss_has_its_error() {
        let (outer, outer_slots) = cnode(4, 0xa, 4);
        let (inner, inner_slots) = cnode(4, 0, 0);
        outer_slots.get(3).update(inner);
        let find = |index, depth| End::Source.find(outer, index, depth);
        let failed = |failure| Err(End::Source.failed(failure));
        let short = |bits_left, bits_found| {
            failed(LookupFailure::DepthMismatch {
                bits_left,
                bits_found,
            })
        };

        assert_eq!(find(0xa3, 8), Ok(outer_slots.get(3)));
        assert_eq!(find(0xa37, 12), Ok(inner_slots.get(7)));
        assert_eq!(find(0xa3 << 2, 10), short(2, 4));
        assert_eq!(find(0xa47, 12), short(4, 0));
        assert_eq!(
            find(0xb3, 8),
            failed(LookupFailure::GuardMismatch {
                bits_left: 8,
                guard: 0xa,
                guard_bits: 4
            })
        );
        assert_eq!(
            find(0, 65),
            Err(KernelError::RangeError { min: 1, max: 64 })
        );
        assert_eq!(
            End::Source.find(Cap::Null, 0, 8),
            failed(LookupFailure::InvalidRoot)
        );
    }

    #[test]
    fn a_cnode_that_holds_itself_ends_with_the_address() {
        let (cap, slots) = cnode(1, 0, 0);
        slots.get(0).update(cap);
        assert_eq!(End::Source.find(cap, 1, 64), Ok(slots.get(1)));
    }

    proptest! {
        #[test]
        fn the_short_cut_agrees_with_the_walk(guard in 0..3usize, guard_bits in 59..=61u8, cptr in 0..40usize) {
            let thread = leak::<Thread>();
            thread.cspace().update(cnode(3, guard, guard_bits).0);
            prop_assert_eq!(thread.find(cptr), thread.resolve(cptr).ok());
        }
    }
}
