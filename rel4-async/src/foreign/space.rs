//! A foreign program's address space: which page is at each address, and what its threads may do with it.

use super::page::{Page, Pool};
use crate::cap::leaf_tables::SPAN;
use crate::cap::{AsidPool, Capability, ObjectType, PageTable, Rights, VSpace, VmAttributes};
use crate::memory::{self, Owned, PAGE_SIZE, Slot};
use crate::syscall::{Invocation, blocking};
use crate::{Error, KernelError, Resource, Result};
use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::mem::{self, ManuallyDrop};
use core::ops::Range;
use rel4_sys::USER_TOP;
use rel4_sys::boot_info::slot::CNODE;
use rel4_sys::label::Label;

const ENTRIES: usize = SPAN / PAGE_SIZE;
/// The addresses that one table above the last level covers.
const MIDDLE_SPAN: usize = 1 << ObjectType::GigaPage.size_bits(0);
const DEPTH: usize = usize::BITS as usize;
/// A new space mostly needs its tables where an earlier one had them, so some of both are kept.
const MAX_SPARE_SPACES: usize = 8;
const MAX_EMPTY_LEAVES: usize = 12;
const MAX_SPARE_SLOTS: usize = 4096;

bitflags::bitflags! {
    /// What a thread may do with a page. Any right lets it read too.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PageRights: u8 {
        /// Loads.
        const READ = 1;
        /// Stores.
        const WRITE = 2;
        /// Instruction fetches.
        const EXECUTE = 4;
    }
}

#[derive(Default)]
struct Entry {
    page: Option<Page>,
    /// A leaked `Slot` with the mapped copy of the page's capability, if it has any rights.
    slot: u32,
    rights: PageRights,
}

/// The entries of one last-level table.
struct Leaf {
    /// A bit for each entry that has a page.
    used: [u64; ENTRIES / 64],
    /// Made when the first entry gets a right.
    table: Option<Owned<PageTable>>,
    entries: Box<[Entry]>,
}

impl Leaf {
    fn new() -> Self {
        Self {
            used: [0; _],
            table: None,
            entries: (0..ENTRIES).map(|_| Entry::default()).collect(),
        }
    }

    /// The entries with a page among `addresses`, as they are now. This leaf starts at `base`.
    fn used_in(
        &self,
        base: usize,
        addresses: &Range<usize>,
    ) -> impl Iterator<Item = usize> + use<> {
        let index = |address: usize| address.saturating_sub(base).min(SPAN).div_ceil(PAGE_SIZE);
        let (mut next, end, used) = (index(addresses.start), index(addresses.end), self.used);
        core::iter::from_fn(move || {
            while next < end {
                let rest = used[next / 64] >> (next % 64);
                next = if rest == 0 { next | 63 } else { next } + 1;
                if rest & 1 != 0 {
                    return Some(next - 1);
                }
            }
            None
        })
    }
}

struct Tables {
    /// By their first address.
    leaves: BTreeMap<usize, Leaf>,
    middle: BTreeMap<usize, Owned<PageTable>>,
    root: Owned<VSpace>,
    /// Each thread in the space has a clone.
    users: Rc<()>,
}

/// Makes spaces, and keeps some that have ended.
pub struct Spaces {
    pub pool: Pool,
    asids: AsidPool,
    spare: RefCell<Vec<Tables>>,
    /// Leaked `Slot`s that are empty, or will be before a later request runs.
    slots: RefCell<Vec<u32>>,
}

impl Spaces {
    pub fn new(asids: AsidPool) -> Self {
        Self {
            pool: Pool::default(),
            asids,
            spare: RefCell::default(),
            slots: RefCell::default(),
        }
    }

    pub fn take(&'static self) -> Result<Space> {
        let spare = self.spare.borrow_mut().pop();
        Ok(Space {
            tables: ManuallyDrop::new(spare.map_or_else(|| self.make(), Ok)?),
            spaces: self,
            pages: 0,
            empty_leaves: 0,
        })
    }

    fn make(&self) -> Result<Tables> {
        let root = blocking(memory::allocate::<VSpace>())?;
        match self.asids.asid_pool_assign_blocking(*root) {
            Err(Error::Kernel(KernelError::DeleteFirst)) => Err(Error::OutOf(Resource::Processes)),
            assigned => assigned.map(|()| Tables {
                leaves: BTreeMap::new(),
                middle: BTreeMap::new(),
                root,
                users: Rc::new(()),
            }),
        }
    }

    /// Gives an entry with a page these rights, in a table that exists.
    #[inline(always)]
    fn set_rights(
        &self,
        (root, address): (VSpace, usize),
        entry: &mut Entry,
        rights: PageRights,
    ) -> Result<()> {
        if rights.is_empty() {
            self.unmap(entry);
            return Ok(());
        }
        if entry.rights.is_empty() {
            let spare = self.slots.borrow_mut().pop();
            entry.slot = spare.map_or_else(|| Slot::private().map(|new| new.leak() as u32), Ok)?;
            let frame = entry.page.as_ref().expect("the entry has a page").slot();
            let all = Rights::READ_WRITE.bits();
            let words = [entry.slot as usize, DEPTH, frame, DEPTH, all];
            // SAFETY: the slot is the entry's own, and no reference points into a `Page`.
            unsafe { Invocation::new(CNODE, Label::CNodeCopy, [CNODE], words) }.queue();
        } else if !rights.contains(entry.rights) {
            self.pool.has_queued_unmaps.set(true);
        }
        let access = match rights.contains(PageRights::WRITE) {
            true => Rights::READ_WRITE,
            false => Rights::READ,
        };
        let attributes = match rights.contains(PageRights::EXECUTE) {
            true => VmAttributes::empty(),
            false => VmAttributes::EXECUTE_NEVER,
        };
        let words = [address, access.bits(), attributes.bits()];
        // SAFETY: the address space is not this process's.
        unsafe { Invocation::new(entry.slot as usize, Label::PageMap, [root.cptr()], words) }
            .queue();
        entry.rights = rights;
        Ok(())
    }

    #[inline(always)]
    fn unmap(&self, entry: &mut Entry) {
        if mem::take(&mut entry.rights).is_empty() {
            return;
        }
        self.pool.has_queued_unmaps.set(true);
        let mut slots = self.slots.borrow_mut();
        if slots.len() == MAX_SPARE_SLOTS {
            // SAFETY: the entry has leaked it, and has no rights now.
            return drop(unsafe { Slot::from_leaked(entry.slot as usize) });
        }
        // SAFETY: the copy is mapped only in the foreign space.
        unsafe { Invocation::new(CNODE, Label::CNodeDelete, [], [entry.slot as usize, DEPTH]) }
            .queue();
        slots.push(entry.slot);
    }
}

/// An address space for foreign threads, from [`Host::space`](super::Host::space).
///
/// A page in it costs the kernel nothing until it is given a right. The methods take any address within
/// a page, and ranges of whole pages.
pub struct Space {
    tables: ManuallyDrop<Tables>,
    spaces: &'static Spaces,
    pages: usize,
    /// The leaves that have lost their last page since the empty ones were last removed.
    empty_leaves: usize,
}

#[inline(always)]
fn split(address: usize) -> (usize, usize) {
    (address / SPAN * SPAN, address / PAGE_SIZE % ENTRIES)
}

fn spans(addresses: &Range<usize>) -> Range<usize> {
    addresses.start.min(addresses.end) / SPAN * SPAN..addresses.end
}

fn new_table(root: VSpace, address: usize) -> Result<Owned<PageTable>> {
    let table = blocking(memory::allocate::<PageTable>())?;
    // SAFETY: the address space is not this process's.
    unsafe { table.page_table_map_blocking(root, address) }?;
    Ok(table)
}

impl Space {
    /// The end of its addresses.
    pub const END: usize = USER_TOP;

    pub(super) fn root(&self) -> VSpace {
        *self.tables.root
    }

    /// For a thread to keep while it is in this space.
    pub(super) fn user(&self) -> Rc<()> {
        self.tables.users.clone()
    }

    /// How many addresses have a page.
    pub fn page_count(&self) -> usize {
        self.pages
    }

    /// How many ranges of 2 MiB have records. Each takes 8 KiB of the heap, and a page table.
    pub fn table_count(&self) -> usize {
        self.tables.leaves.len()
    }

    /// Whether the 2 MiB around `address` have such records.
    pub fn has_table_for(&self, address: usize) -> bool {
        self.tables.leaves.contains_key(&split(address).0)
    }

    /// The page at `address`, and its rights.
    #[inline]
    pub fn get(&self, address: usize) -> Option<(&Page, PageRights)> {
        let (base, index) = split(address);
        let entry = &self.tables.leaves.get(&base)?.entries[index];
        Some((entry.page.as_ref()?, entry.rights))
    }

    /// Visits the pages among `addresses`, in order.
    pub fn for_each(&self, addresses: Range<usize>, mut visit: impl FnMut(usize, &Page)) {
        for (&base, leaf) in self.tables.leaves.range(spans(&addresses)) {
            for index in leaf.used_in(base, &addresses) {
                let page = leaf.entries[index].page.as_ref();
                visit(base + index * PAGE_SIZE, page.expect("its bit is set"));
            }
        }
    }

    /// Puts `page` at `address`, in the place of any other, with these rights. After an error for lack
    /// of memory or slots it is there with none. Without rights there is no error.
    ///
    /// # Panics
    /// If the address is not below [`END`](Self::END).
    pub fn insert(&mut self, address: usize, page: Page, rights: PageRights) -> Result<()> {
        assert!(address < Self::END);
        let (
            Tables {
                leaves,
                middle,
                root,
                ..
            },
            (base, index),
        ) = (&mut *self.tables, split(address));
        let leaf = leaves.entry(base).or_insert_with(Leaf::new);
        let entry = &mut leaf.entries[index];
        if entry.page.as_ref() != Some(&page) {
            self.spaces.unmap(entry);
            self.pages += usize::from(entry.page.replace(page).is_none());
            leaf.used[index / 64] |= 1 << (index % 64);
        }
        if entry.rights == rights {
            return Ok(());
        }
        if leaf.table.is_none() {
            let above = address / MIDDLE_SPAN;
            if let alloc::collections::btree_map::Entry::Vacant(place) = middle.entry(above) {
                place.insert(new_table(**root, base)?);
            }
            leaf.table = Some(new_table(**root, base)?);
        }
        (self.spaces).set_rights((**root, base + index * PAGE_SIZE), entry, rights)
    }

    /// Takes all other rights than these from the pages among `addresses`.
    pub fn restrict(&mut self, addresses: Range<usize>, most: PageRights) {
        let (root, spaces) = (self.root(), self.spaces);
        for (&base, leaf) in self.tables.leaves.range_mut(spans(&addresses)) {
            for index in leaf.used_in(base, &addresses) {
                let entry = &mut leaf.entries[index];
                if !most.contains(entry.rights) {
                    let (place, rights) = ((root, base + index * PAGE_SIZE), entry.rights & most);
                    (spaces.set_rights(place, entry, rights)).expect("the entry has its slot");
                }
            }
        }
    }

    /// Removes the pages among `addresses`.
    pub fn remove(&mut self, addresses: Range<usize>) {
        for (&base, leaf) in self.tables.leaves.range_mut(spans(&addresses)) {
            let before = self.pages;
            for index in leaf.used_in(base, &addresses) {
                self.spaces.unmap(&mut leaf.entries[index]);
                leaf.entries[index].page = None;
                leaf.used[index / 64] &= !(1 << (index % 64));
                self.pages -= 1;
            }
            self.empty_leaves += usize::from(self.pages != before && leaf.used == [0; _]);
        }
        if self.empty_leaves > MAX_EMPTY_LEAVES {
            self.empty_leaves = 0;
            self.tables.leaves.retain(|_, leaf| leaf.used != [0; _]);
        }
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        self.empty_leaves = 0;
        self.remove(0..Self::END);
        // SAFETY: the field is not used again.
        let tables = unsafe { ManuallyDrop::take(&mut self.tables) };
        let mut spare = self.spaces.spare.borrow_mut();
        let is_small = tables.leaves.len().max(tables.middle.len()) <= 2 * MAX_EMPTY_LEAVES;
        // A thread that is still in it must not find a later space's pages.
        if is_small && Rc::strong_count(&tables.users) == 1 && spare.len() < MAX_SPARE_SPACES {
            spare.push(tables);
        }
    }
}
