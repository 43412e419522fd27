//! The two ways to change a page table's entry: with the lock held, and with it shared.

use super::{Spaces, VSpace, finish_shootdown, invalidate};
use crate::arch::paging::{Asid, Entry, EntryCell};
use core::cell::Cell;

/// Another core that shares the lock is in the way. Nothing has changed.
pub struct Conflict;

/// What mapping and unmapping need of the kernel.
pub trait Tables {
    /// Whether other cores map and unmap at the same time.
    const IS_SHARED: bool;

    fn address_spaces(&self) -> &Spaces;

    /// Replaces an entry that was just read as `old`, and sees to the shootdown.
    fn replace(
        &self,
        place: &EntryCell,
        old: Entry,
        new: Entry,
        asid: Asid,
    ) -> Result<(), Conflict>;
}

#[inline(always)]
fn takes_away(old: Entry, new: Entry) -> bool {
    old.is_valid() && old != new
}

impl<K: VSpace> Tables for K {
    const IS_SHARED: bool = false;

    #[inline(always)]
    fn address_spaces(&self) -> &Spaces {
        self.spaces()
    }

    #[inline(always)]
    fn replace(
        &self,
        place: &EntryCell,
        old: Entry,
        new: Entry,
        asid: Asid,
    ) -> Result<(), Conflict> {
        place.set(new);
        if takes_away(old, new) {
            invalidate(self, asid);
        }
        Ok(())
    }
}

/// For a core that shares the lock, and so cannot reach the other cores' TLBs.
pub struct SharedTables<'k> {
    spaces: &'k Spaces,
    changed: &'k Cell<Option<Asid>>,
}

impl<'k> SharedTables<'k> {
    #[inline(always)]
    pub fn new(k: &'k impl VSpace) -> Self {
        Self {
            spaces: k.spaces(),
            changed: &k.tlb().changed_while_sharing,
        }
    }
}

impl Tables for SharedTables<'_> {
    const IS_SHARED: bool = true;

    #[inline(always)]
    fn address_spaces(&self) -> &Spaces {
        self.spaces
    }

    /// A core can leave only one address space's shootdown to the next holder.
    #[inline(always)]
    fn replace(
        &self,
        place: &EntryCell,
        old: Entry,
        new: Entry,
        asid: Asid,
    ) -> Result<(), Conflict> {
        if takes_away(old, new) && self.changed.get() != Some(asid) {
            self.changed.get().map_or(Ok(()), |_| Err(Conflict))?;
            self.changed.set(Some(asid));
        }
        place.try_replace(old, new).then_some(()).ok_or(Conflict)
    }
}

/// Does the shootdowns that cores have left while they shared the lock.
pub fn finish_shared_changes(k: &impl VSpace) {
    (k.cores())
        .filter_map(|core| k.tlb_at(core).changed_while_sharing.take())
        .for_each(|asid| invalidate(k, asid));
    finish_shootdown(k);
}
