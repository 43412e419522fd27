//! Address spaces: finding them by ASID, and taking mappings and spaces away.
//!
//! A new mapping needs no shootdown. A core that has cached its absence faults, finds the mapping,
//! and fences then.

mod loading;
mod shootdown;
mod tables;
mod tlb;

pub use loading::{check_and_enter, is_spurious_fault, try_enter, unload};
pub use shootdown::{finish_shootdown, invalidate};
pub use tables::{Conflict, SharedTables, Tables, finish_shared_changes};
pub use tlb::Tlb;

use crate::arch::paging::{Asid, Entry};
use crate::object::cap::Cap;
use crate::object::reference::{Link, Ref};
use crate::object::table::{AsidPool, Place, Space, Table};
use crate::uintr::UserInterrupts;
use core::cell::Cell;
use rel4_sys::PAGE_BITS;
use rel4_sys::object::{ASID_POOLS, ASIDS_PER_POOL};
use shootdown::Shootdown;

/// Access to the state of address spaces.
pub trait VSpace: UserInterrupts {
    fn spaces(&self) -> &Spaces;
    fn tlb(&self) -> &Tlb;
    fn tlb_at(&self, core: usize) -> &Tlb;
}

/// What all cores share.
#[repr(C)]
pub struct Spaces {
    shootdown: Shootdown,
    pools: [Link<AsidPool>; ASID_POOLS],
}

impl Spaces {
    pub const fn new() -> Self {
        Self {
            shootdown: Shootdown::new(),
            pools: [const { Cell::new(None) }; _],
        }
    }

    /// Each place for an ASID pool, in order.
    pub fn pools(&self) -> impl Iterator<Item = Option<Ref<AsidPool>>> {
        self.pools.iter().map(Cell::get)
    }

    /// Puts a new pool in a free place.
    pub fn add_pool(&self, index: usize, pool: Ref<AsidPool>) {
        self.pools[index].set(Some(pool));
    }
}

#[inline]
fn pool_index(asid: Asid) -> usize {
    usize::from(asid) / ASIDS_PER_POOL
}

/// The root of the address space that has this ASID.
#[inline]
pub fn root_of(k: &impl Tables, asid: Asid) -> Option<Ref<Table>> {
    k.address_spaces().pools[pool_index(asid)]
        .get()?
        .entry(asid)
        .get()
}

/// The address space that a capability is the root of.
#[inline]
pub fn space_of(k: &impl VSpace, cap: Cap) -> Option<Space> {
    cap.space()
        .filter(|space| root_of(k, space.asid) == Some(space.root))
}

/// The entry that a frame or page-table capability made, with its place and ASID, if it is still there.
#[inline(always)]
pub fn entry_of(k: &impl Tables, cap: Cap) -> Option<(Place, Entry, Asid)> {
    let (mapping, physical, table, level) = match cap {
        Cap::Frame {
            level,
            page,
            mapping,
            ..
        } => (mapping?, (page as usize) << PAGE_BITS, None, Some(level)),
        Cap::Table { table, mapping } => (mapping?, table.physical(), Some(table), None),
        _ => return None,
    };
    let place = root_of(k, mapping.asid())?.walk(mapping.address(), table);
    let entry = place.get();
    (entry.is_valid()
        && entry.physical() == physical
        && level.is_none_or(|level| level == place.level))
    .then_some((place, entry, mapping.asid()))
}

/// Removes the entry that a frame or page-table capability made, if it is still there.
#[inline(always)]
pub fn unmap(k: &impl VSpace, cap: Cap) {
    if let Some((place, _, asid)) = entry_of(k, cap) {
        place.set(Entry::INVALID);
        invalidate(k, asid);
        if matches!(cap, Cap::Table { .. }) {
            shootdown::table_removed(k, asid);
        }
    }
}

/// Like [`unmap`] for a frame, which can be unmapped with the lock shared.
#[inline(always)]
pub fn unmap_frame(k: &impl Tables, frame: Cap) -> Result<(), Conflict> {
    entry_of(k, frame).map_or(Ok(()), |(place, entry, asid)| {
        k.replace(&place, entry, Entry::INVALID, asid)
    })
}

/// Takes a page table out of its address space. If it is the root, that ends the space.
pub fn delete_table(k: &impl VSpace, cap: Cap) {
    if let Some(Space { asid, .. }) = space_of(k, cap)
        && let Some(pool) = k.spaces().pools[pool_index(asid)].get()
    {
        pool.entry(asid).set(None);
        shootdown::spaces_ended(k, |other| other == asid);
        invalidate(k, asid);
    } else {
        unmap(k, cap);
    }
}

/// Ends every address space of an ASID pool.
pub fn delete_pool(k: &impl VSpace, index: usize) {
    k.spaces().pools[index].set(None);
    shootdown::spaces_ended(k, |asid| pool_index(asid) == index);
    for asid in index * ASIDS_PER_POOL..(index + 1) * ASIDS_PER_POOL {
        invalidate(k, asid as Asid);
    }
}
