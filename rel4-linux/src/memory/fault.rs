//! Giving an address its page, when a thread or the server first needs it.
//!
//! A private page has the right to be written only while no other address space and no file has it.

use super::areas::Area;
use super::pressure::{self, Shortage};
use super::{Memory, State, page_start};
use crate::abi::*;
use crate::base::budget;
use crate::fs::cache::{Lookup, PAGE_BYTES, RUN_PAGES};
use crate::fs::inode::Inode;
use alloc::rc::Rc;
use core::ops::Range;
use rel4::foreign::{Page, PageRights, Space};

/// A read maps the pages of this aligned range that are in memory, since a fault costs several maps.
const AROUND: usize = 16 * PAGE_SIZE;
/// The most that a write maps, after faults in order of address.
const AHEAD: usize = 64 * PAGE_SIZE;

/// A process gets this many tables however much of the heap the others use.
const FEW_TABLES: usize = 32;

/// Why an address has no page.
pub enum FaultError {
    Unmapped,
    /// The area does not allow the access.
    Denied,
    /// The file ends before it, or cannot be read or written.
    Bus,
    Short(Shortage),
    /// The file's page of this index has to be read first.
    OnDisk(Rc<Inode>, u64),
}

impl From<Errno> for FaultError {
    fn from(error: Errno) -> Self {
        match error {
            ENOMEM => Self::Short(Shortage::Pages),
            _ => Self::Bus,
        }
    }
}

/// An area, for finding its pages.
struct Source<'a> {
    start: usize,
    area: &'a Area,
}

impl Source<'_> {
    /// The file's page for `address`, or `None` for zeros that are not shared.
    fn file_page(&self, address: usize) -> core::result::Result<Option<Page>, FaultError> {
        let Some((file, offset)) = &self.area.file else {
            return Ok(None);
        };
        let offset = offset + (address - self.start) as u64;
        if offset >= file.size.get() {
            return Err(FaultError::Bus);
        }
        let index = offset / PAGE_BYTES;
        match file.cache().lookup(index) {
            Lookup::Page(page) => Ok(Some(page)),
            Lookup::OnDisk => Err(FaultError::OnDisk(file.clone(), index)),
            Lookup::Zeros => {
                let page = budget::new_page()?;
                file.insert(index, page.clone())?;
                Ok(Some(page))
            }
        }
    }

    /// The page for `address`, and the rights that it can have.
    fn page(
        &self,
        space: &Space,
        address: usize,
        writes: bool,
    ) -> core::result::Result<(Page, PageRights), FaultError> {
        let (all, read_only) = (self.area.rights, self.area.rights - PageRights::WRITE);
        if let (true, Some((file, offset))) = (self.area.is_shared, &self.area.file) {
            let page = self.file_page(address)?.ok_or(FaultError::Bus)?;
            if writes {
                file.mark_mapped_dirty((offset + (address - self.start) as u64) / PAGE_BYTES);
                file.touch();
            }
            // The first write to a disk's page must fault, to mark it dirty.
            return Ok((
                page,
                if writes || file.node.is_none() {
                    all
                } else {
                    read_only
                },
            ));
        }
        let shared = match space.get(address) {
            Some((own, _)) if !own.is_shared() => return Ok((own.clone(), all)),
            Some((shared, _)) => shared.clone(),
            None => match self.file_page(address)? {
                None if writes => return Ok((budget::new_page()?, all)),
                page => page.unwrap_or_else(budget::zeros),
            },
        };
        Ok(match writes {
            true => (budget::copy_of(&shared)?, all),
            false => (shared, read_only),
        })
    }

    fn map(
        &self,
        space: &mut Space,
        address: usize,
        writes: bool,
    ) -> core::result::Result<(), FaultError> {
        let (page, rights) = self.page(space, address, writes)?;
        space
            .insert(address, page, rights)
            .map_err(|error| match error {
                rel4::Error::OutOf(rel4::Resource::Slots) => FaultError::Short(Shortage::Slots),
                _ => FaultError::Short(Shortage::Heap),
            })
    }

    /// Whether a read of a page that has no rights could be served with no new page.
    fn is_in_memory(&self, space: &Space, address: usize) -> bool {
        match (space.get(address), &self.area.file) {
            (Some((_, rights)), _) => rights.is_empty(),
            (None, Some((file, offset))) => {
                let index = (offset + (address - self.start) as u64) / PAGE_BYTES;
                matches!(file.cache().lookup(index), Lookup::Page(_))
            }
            (None, None) => false,
        }
    }
}

fn pages(addresses: Range<usize>) -> impl Iterator<Item = usize> {
    addresses.step_by(PAGE_SIZE)
}

impl State {
    /// Returns whether the area has code.
    fn fault(
        &mut self,
        address: usize,
        access: PageRights,
        with_neighbours: bool,
    ) -> core::result::Result<bool, FaultError> {
        let (address, writes) = (page_start(address), access == PageRights::WRITE);
        if self.space.table_count() > FEW_TABLES
            && !self.space.has_table_for(address)
            && !budget::has_heap(|| true)
        {
            return Err(FaultError::Short(Shortage::Heap));
        }
        if self.area_at(address).is_none() {
            self.grow_stack(address).ok_or(FaultError::Unmapped)?;
        }
        let (&start, area) =
            (self.areas.range_mut(..=address).next_back()).ok_or(FaultError::Unmapped)?;
        if !area.rights.contains(access) {
            return Err(FaultError::Denied);
        }
        area.has_own_pages |= writes && !area.is_shared;
        let (source, space) = (Source { start, area }, &mut self.space);
        source.map(space, address, writes)?;
        if with_neighbours && writes && !area.is_shared {
            let is_in_order = address == self.last_run.end;
            let length = if is_in_order {
                AHEAD.min(2 * self.last_run.len())
            } else {
                PAGE_SIZE
            };
            self.last_run = address..area.end.min(address + length);
            let mut more = pages(address + PAGE_SIZE..self.last_run.end);
            _ = more.try_for_each(|next| source.map(space, next, true));
        } else if with_neighbours && !writes {
            let first = address / AROUND * AROUND;
            for other in pages(first.max(start)..area.end.min(first + AROUND)) {
                if source.is_in_memory(space, other) {
                    _ = source.map(space, other, false);
                }
            }
        }
        Ok(area.rights.contains(PageRights::EXECUTE))
    }
}

impl Memory {
    /// Gives the page at `address` the right `access`, unless that has to wait.
    pub fn try_fault(
        &self,
        address: usize,
        access: PageRights,
        with_neighbours: bool,
    ) -> core::result::Result<(), FaultError> {
        if self.with(|state| state.fault(address, access, with_neighbours))? {
            self.note_new_code();
        }
        Ok(())
    }

    /// The same, reading the page from the disk or making room for it if need be. It is short of
    /// memory only for a thread that has been killed for that.
    pub async fn fault(
        &self,
        address: usize,
        access: PageRights,
    ) -> core::result::Result<(), FaultError> {
        loop {
            let outcome = match self.try_fault(address, access, true) {
                Err(FaultError::OnDisk(file, index)) => {
                    // The pages before it too, since programs jump about in their code.
                    let is_missing =
                        |&own: &u64| matches!(file.cache().lookup(own), Lookup::OnDisk);
                    let first = (index / 16 * 16..index).rev().take_while(is_missing).last();
                    match file.load(first.unwrap_or(index), RUN_PAGES).await {
                        Ok(()) => continue,
                        Err(error) => Err(error.into()),
                    }
                }
                outcome => outcome,
            };
            match outcome {
                Err(FaultError::Short(shortage)) if pressure::relieve(shortage).await => {}
                outcome => return outcome,
            }
        }
    }
}
