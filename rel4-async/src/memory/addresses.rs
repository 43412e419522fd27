//! The virtual addresses that the SDK hands out.

use super::tables::map_small_tables;
use super::{SDK_BASE, store};
use crate::base::slots;
use crate::sync::Lock;
use crate::syscall::Release;
use crate::{Error, Resource, Result};
use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;
use rel4_sys::label::Label;

pub const HEAP: Range<usize> = SDK_BASE..0x10_0000_0000;
const REGIONS: Range<usize> = HEAP.end..slots::ADDRESS;

static ADDRESSES: Lock<Addresses> = Lock::new(Addresses::new());

/// Best fit, and the lowest of equals, so that page tables are used again.
struct Addresses {
    top: usize,
    /// The start and the length of each free range below `top`. No two touch.
    holes: BTreeMap<usize, usize>,
    /// The same, as length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl Addresses {
    const fn new() -> Self {
        Self {
            top: REGIONS.start,
            holes: BTreeMap::new(),
            by_length: BTreeSet::new(),
        }
    }

    fn take(&mut self, length: usize) -> Option<usize> {
        if let Some(&(hole, start)) = self.by_length.range((length, 0)..).next() {
            self.remove_hole(start);
            if hole > length {
                self.add_hole(start + length, hole - length);
            }
            return Some(start);
        }
        let end = self
            .top
            .checked_add(length)
            .filter(|&end| end <= REGIONS.end)?;
        Some(core::mem::replace(&mut self.top, end))
    }

    fn give(&mut self, mut start: usize, length: usize) {
        let end = start + length + self.remove_hole(start + length).unwrap_or(0);
        if let Some((&before, &hole)) = self.holes.range(..start).next_back()
            && before + hole == start
        {
            self.remove_hole(before);
            start = before;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.add_hole(start, end - start);
        }
    }

    fn add_hole(&mut self, start: usize, length: usize) {
        self.holes.insert(start, length);
        self.by_length.insert((length, start));
    }

    fn remove_hole(&mut self, start: usize) -> Option<usize> {
        let length = self.holes.remove(&start)?;
        self.by_length.remove(&(length, start));
        Some(length)
    }
}

/// Addresses with page tables under them. They are used again once the syscalls queued before the
/// drop are done, so drop whatever is mapped there first.
#[derive(Debug)]
pub struct Region {
    start: usize,
    length: usize,
    guard: usize,
}

impl Region {
    /// Whole pages: `length` bytes, above `guard` bytes that stay unmapped.
    pub async fn new(length: usize, guard: usize) -> Result<Self> {
        let taken = length
            .checked_add(guard)
            .and_then(|total| ADDRESSES.with(|addresses| addresses.take(total)));
        let region = Self {
            start: taken.ok_or(Error::OutOf(Resource::Addresses))? + guard,
            length,
            guard,
        };
        map_small_tables(region.start, length).await?;
        Ok(region)
    }

    pub fn start(&self) -> usize {
        self.start
    }

    pub fn len(&self) -> usize {
        self.length
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let give_back = |[start, length]: [usize; 2]| ADDRESSES.with(|all| all.give(start, length));
        let taken = [self.start - self.guard, self.length + self.guard];
        // SAFETY: the addresses are this owner's. Slot 0 is always empty: the request only marks a
        // place in the queue.
        unsafe {
            store::clean_up(Label::CNodeDelete, 0).detach(Release::new(give_back, taken, true))
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_are_reused_and_merge_back() {
        let mut addresses = Addresses::new();
        let [first, second, third, fourth] =
            [1, 2, 3, 4].map(|length| addresses.take(length).unwrap());
        addresses.give(first, 1);
        addresses.give(third, 3);
        assert_eq!(addresses.take(2), Some(third));
        addresses.give(third, 2);
        addresses.give(second, 2);
        assert_eq!(addresses.holes, BTreeMap::from([(first, 6)]));
        addresses.give(fourth, 4);
        assert_eq!((addresses.top, addresses.holes.len()), (REGIONS.start, 0));
        assert_eq!(addresses.take(usize::MAX), None);
    }
}
