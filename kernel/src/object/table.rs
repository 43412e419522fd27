//! Page tables, and the ASIDs that name address spaces.

use super::reference::{Link, Ref};
use crate::arch::paging::{Asid, Entries, Entry, EntryCell, Level, Translation, WINDOW};
use core::num::NonZeroUsize;
use core::ops::Deref;
use rel4_sys::USER_TOP;
use rel4_sys::fault::Access;
use rel4_sys::object::ASIDS_PER_POOL;

/// A page table of any level.
pub type Table = Entries;

/// The root task's.
pub const ROOT_ASID: Asid = 1;

/// An address space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Space {
    pub root: Ref<Table>,
    pub asid: Asid,
}

impl Space {
    #[allow(unsafe_code)]
    #[inline]
    pub fn translation(self) -> Translation {
        // SAFETY: this is a living table, and the end of its space makes every core unload it.
        unsafe { Translation::new(self.root.physical(), self.asid) }
    }
}

/// The roots of consecutive ASIDs. Zeroed memory is an empty pool.
#[repr(C, align(4096))]
pub struct AsidPool(pub [Link<Table>; ASIDS_PER_POOL]);

impl AsidPool {
    /// The place for the root of an ASID that belongs to this pool.
    #[inline]
    pub fn entry(&self, asid: Asid) -> &Link<Table> {
        &self.0[usize::from(asid) % ASIDS_PER_POOL]
    }
}

/// Where a capability was mapped. The entry may be gone since, with a table above it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping(NonZeroUsize);

impl Mapping {
    const ASID_SHIFT: u32 = usize::BITS - Asid::BITS;

    /// `None` for ASID 0 at address 0, which no address space has.
    #[inline]
    pub fn new(asid: Asid, address: usize) -> Option<Self> {
        NonZeroUsize::new(usize::from(asid) << Self::ASID_SHIFT | address).map(Self)
    }

    #[inline]
    pub fn asid(self) -> Asid {
        (self.0.get() >> Self::ASID_SHIFT) as Asid
    }

    #[inline]
    pub fn address(self) -> usize {
        self.0.get() & ((1 << Self::ASID_SHIFT) - 1)
    }
}

/// The entry at which a walk ended.
pub struct Place {
    table: Ref<Table>,
    index: usize,
    pub level: Level,
}

impl Place {
    #[inline(always)]
    fn new(table: Ref<Table>, address: usize, level: Level) -> Self {
        let index = level.index(address);
        Self {
            table,
            index,
            level,
        }
    }
}

impl Deref for Place {
    type Target = EntryCell;

    #[inline(always)]
    fn deref(&self) -> &EntryCell {
        self.table.entry(self.index)
    }
}

/// The table that the entry in this cell leads to.
#[allow(unsafe_code)]
#[inline(always)]
pub fn next_table(cell: &EntryCell) -> Option<Ref<Table>> {
    let entry = cell.get();
    // SAFETY: only `Ref::entry_to` makes such an entry, from a living table, and a table's deletion
    // removes it from any address space that can still be reached.
    (entry.is_table()).then(|| unsafe { Ref::at(WINDOW.wrapping_add(entry.physical())) })
}

impl Ref<Table> {
    /// An entry that leads to this table.
    #[allow(unsafe_code)]
    #[inline]
    pub fn entry_to(self) -> Entry {
        // SAFETY: this is a living table, and its deletion removes the entry from its address space.
        unsafe { Entry::table(self.physical()) }
    }

    /// Follows tables down from this root, to the first entry that is no table or leads to `stop`.
    #[inline(always)]
    pub fn walk(self, address: usize, stop: Option<Self>) -> Place {
        let mut table = self;
        for level in Level::UPPER {
            let place = Place::new(table, address, level);
            match next_table(&place) {
                Some(next) if Some(next) != stop => table = next,
                _ => return place,
            }
        }
        Place::new(table, address, Level::Page)
    }

    /// Whether user space may touch this address, under this root.
    pub fn allows(self, address: usize, access: Access) -> bool {
        address < USER_TOP && self.walk(address, None).get().allows(access)
    }
}
