//! The ranges of addresses that a process has mapped, and what is behind each.

use super::{END, LOWEST, MAPPINGS_TOP, State, page_start};
use crate::abi::*;
use crate::base::budget;
use crate::fs::inode::Inode;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;
use rel4::foreign::PageRights;

/// A process with no more than this is among the last to be refused heap.
pub const FEW_AREAS: usize = 256;
const MAX_AREAS: usize = 65_530;
/// What stays free below a stack that grows.
const STACK_GAP: usize = 256 * PAGE_SIZE;

#[derive(Clone, Default)]
pub struct Area {
    pub end: usize,
    pub rights: PageRights,
    /// The file, and the offset of the area's start in it. Shared memory is a file too.
    pub file: Option<(Rc<Inode>, u64)>,
    /// Whether writes go to the file.
    pub is_shared: bool,
    /// Whether it may never be made writable.
    pub is_read_only: bool,
    /// Whether it may have pages that are not the file's.
    pub has_own_pages: bool,
    pub grows_down: bool,
    pub is_left_out_of_fork: bool,
    pub is_wiped_by_fork: bool,
}

pub fn rights_of(protection: u32) -> PageRights {
    let mut rights = PageRights::empty();
    rights.set(
        PageRights::READ,
        protection & (PROT_READ | PROT_WRITE | PROT_EXEC) != 0,
    );
    rights.set(PageRights::WRITE, protection & PROT_WRITE != 0);
    rights.set(PageRights::EXECUTE, protection & PROT_EXEC != 0);
    rights
}

impl Area {
    /// Private zeros that can be written.
    pub fn anonymous(end: usize) -> Self {
        Self {
            end,
            rights: PageRights::READ | PageRights::WRITE,
            ..Self::default()
        }
    }

    pub fn maps(&self, file: &Rc<Inode>) -> bool {
        self.file
            .as_ref()
            .is_some_and(|(own, _)| Rc::ptr_eq(own, file))
    }

    /// The same area, starting `skipped` bytes later.
    pub fn after(&self, skipped: usize) -> Self {
        let mut rest = self.clone();
        if let Some((_, offset)) = &mut rest.file {
            *offset += skipped as u64;
        }
        rest
    }

    /// Whether `next` goes on where this one, of `length` bytes, ends.
    fn continues_in(&self, length: usize, next: &Self) -> bool {
        let kind = |area: &Self| {
            let for_fork = (area.is_left_out_of_fork, area.is_wiped_by_fork);
            (
                area.rights,
                area.is_shared,
                area.is_read_only,
                area.grows_down,
                for_fork,
            )
        };
        let same_file = match (&self.file, &next.file) {
            (Some((file, offset)), Some((next_file, next_offset))) => {
                Rc::ptr_eq(file, next_file) && offset + length as u64 == *next_offset
            }
            (file, next_file) => file.is_none() && next_file.is_none(),
        };
        same_file && kind(self) == kind(next)
    }
}

impl State {
    /// The area that has `address`, and its start.
    #[inline]
    pub fn area_at(&self, address: usize) -> Option<(usize, &Area)> {
        let (&start, area) = self.areas.range(..=address).next_back()?;
        (address < area.end).then_some((start, area))
    }

    /// The areas that have any of `addresses`, with their starts.
    pub fn areas_in(&self, addresses: Range<usize>) -> impl Iterator<Item = (usize, &Area)> {
        let first = (self.area_at(addresses.start)).map_or(addresses.start, |(start, _)| start);
        let end = if addresses.is_empty() {
            first
        } else {
            addresses.end
        };
        (self.areas.range(first..end)).map(|(&start, area)| (start, area))
    }

    pub fn is_free(&self, addresses: Range<usize>) -> bool {
        addresses.start >= LOWEST
            && addresses.end <= END
            && self.areas_in(addresses).next().is_none()
    }

    pub fn is_mapped(&self, addresses: Range<usize>) -> bool {
        let follow = |next, (start, area): (usize, &Area)| (start <= next).then_some(area.end);
        let end = (self.areas_in(addresses.clone())).try_fold(addresses.start, follow);
        end.is_some_and(|end| end >= addresses.end)
    }

    pub fn area_count(&self) -> usize {
        self.areas.len()
    }

    pub fn mapped_bytes(&self) -> usize {
        self.areas
            .iter()
            .map(|(start, area)| area.end - start)
            .sum()
    }

    /// The highest free `length` bytes for a mapping.
    pub fn find_free(&mut self, length: usize) -> Result<Range<usize>> {
        let below = |mut top: usize| {
            for (&start, area) in self.areas.range(..top).rev() {
                if area.end.saturating_add(length) <= top {
                    break;
                }
                top = start;
            }
            top.checked_sub(length).filter(|&start| start >= LOWEST)
        };
        let start = below(self.search_top).or_else(|| below(MAPPINGS_TOP));
        self.search_top = start.ok_or(ENOMEM)?;
        Ok(self.search_top..self.search_top + length)
    }

    /// Makes `address` the start of an area, if it lies within one.
    fn split(&mut self, address: usize) {
        if let Some((&start, area)) = self.areas.range_mut(..address).next_back()
            && address < area.end
        {
            let rest = area.after(address - start);
            area.end = address;
            self.areas.insert(address, rest);
        }
    }

    /// Makes one area of the two that meet at `address`, if they are alike.
    fn join(&mut self, address: usize) {
        let mut pair = self.areas.range_mut(..=address).rev();
        if let (Some((&next_start, next)), Some((&start, area))) = (pair.next(), pair.next())
            && (next_start, area.end) == (address, address)
            && area.continues_in(address - start, next)
        {
            area.end = next.end;
            area.has_own_pages |= next.has_own_pages;
            self.areas.remove(&address);
        }
    }

    fn split_around(&mut self, addresses: &Range<usize>) -> Result<()> {
        let cuts = |address| (self.area_at(address)).is_some_and(|(start, _)| start != address);
        let count = self.areas.len();
        let is_full = count > FEW_AREAS && (count >= MAX_AREAS || !budget::has_heap(|| true));
        ensure(
            !is_full || !(cuts(addresses.start) || cuts(addresses.end)),
            ENOMEM,
        )?;
        self.split(addresses.start);
        self.split(addresses.end);
        Ok(())
    }

    /// Adds an area, in the place of whatever is at its addresses.
    pub fn map(&mut self, start: usize, area: Area) -> Result<()> {
        let end = area.end;
        ensure(start >= LOWEST, EPERM)?;
        ensure(self.areas.len() < MAX_AREAS, ENOMEM)?;
        if !self.is_free(start..end) {
            self.unmap(start..end)?;
        }
        self.areas.insert(start, area);
        self.join(end);
        self.join(start);
        Ok(())
    }

    pub fn unmap(&mut self, addresses: Range<usize>) -> Result<()> {
        self.split_around(&addresses)?;
        self.space.remove(addresses.clone());
        self.search_top = self.search_top.max(addresses.end.min(MAPPINGS_TOP));
        self.areas.extract_if(addresses, |_, _| true).count();
        Ok(())
    }

    /// Changes the areas of `addresses`, which must all be mapped.
    pub fn change(&mut self, addresses: Range<usize>, change: impl Fn(&mut Area)) -> Result<()> {
        ensure(self.is_mapped(addresses.clone()), ENOMEM)?;
        self.split_around(&addresses)?;
        let changed = self
            .areas
            .range_mut(addresses.clone())
            .map(|(&start, area)| {
                change(area);
                start
            });
        for start in Vec::from_iter(changed.chain([addresses.end])) {
            self.join(start);
        }
        Ok(())
    }

    pub fn protect(&mut self, addresses: Range<usize>, rights: PageRights) -> Result<()> {
        let is_read_only = self
            .areas_in(addresses.clone())
            .any(|(_, area)| area.is_read_only);
        ensure(!is_read_only || !rights.contains(PageRights::WRITE), EACCES)?;
        self.change(addresses.clone(), |area| area.rights = rights)?;
        // More rights come with the next fault.
        self.space.restrict(addresses, rights);
        Ok(())
    }

    /// Moves the pages of `from` to the same offsets from `to`.
    pub fn move_pages(&mut self, from: Range<usize>, to: usize) {
        let mut pages = Vec::new();
        (self.space).for_each(from.clone(), |address, page| {
            pages.push((address, page.clone()))
        });
        self.space.remove(from.clone());
        for (address, page) in pages {
            _ = (self.space).insert(to + (address - from.start), page, PageRights::empty());
        }
    }

    /// Extends a stack down to `address`, if it may grow that far.
    pub(super) fn grow_stack(&mut self, address: usize) -> Option<()> {
        let new_start = page_start(address);
        let (&start, stack) = self.areas.range(address..).next()?;
        let has_room = self.is_free(new_start.checked_sub(STACK_GAP)?..start);
        if !stack.grows_down || stack.end - new_start > self.stack_limit || !has_room {
            return None;
        }
        let stack = self.areas.remove(&start)?;
        self.areas.insert(new_start, stack);
        Some(())
    }
}
