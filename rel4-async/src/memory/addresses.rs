//! The virtual addresses that the SDK hands out.

use super::store::{self, Release};
use crate::lock::Lock;
use crate::{Error, Resource, Result};
use alloc::collections::BTreeMap;
use core::ops::Range;
use rel4_sys::label::Label;

/// The SDK keeps its heap, stacks and other mappings from this address up.
pub const SDK_BASE: usize = 0x8_0000_0000;
pub const HEAP: Range<usize> = SDK_BASE..0x10_0000_0000;
const REGIONS: Range<usize> = HEAP.end..0x3f_0000_0000;

pub(super) static ADDRESSES: Lock<Addresses> = Lock::new(Addresses {
    top: REGIONS.start,
    holes: BTreeMap::new(),
});

/// First fit, so that page tables are used again.
pub(super) struct Addresses {
    top: usize,
    /// The start and the length of each free range below `top`. No two touch.
    holes: BTreeMap<usize, usize>,
}

impl Addresses {
    fn take(&mut self, length: usize) -> Option<usize> {
        if let Some((&start, &hole)) = self.holes.iter().find(|&(_, &hole)| hole >= length) {
            self.holes.remove(&start);
            if hole > length {
                self.holes.insert(start + length, hole - length);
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
        let end = start + length + self.holes.remove(&(start + length)).unwrap_or(0);
        if let Some((&before, &hole)) = self.holes.range(..start).next_back()
            && before + hole == start
        {
            self.holes.remove(&before);
            start = before;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.holes.insert(start, end - start);
        }
    }
}

pub(super) fn give(start: usize, length: usize) {
    ADDRESSES.with(|addresses| addresses.give(start, length));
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
        super::map_tables(region.start, length).await?;
        Ok(region)
    }

    pub fn start(&self) -> usize {
        self.start
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let release = Release::Addresses {
            start: self.start - self.guard,
            length: self.length + self.guard,
        };
        // Slot 0 is always empty: the request only marks a place in the queue.
        store::clean_up(Label::CNodeDelete, 0).detach(release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_are_reused_and_merge_back() {
        let mut addresses = Addresses {
            top: REGIONS.start,
            holes: BTreeMap::new(),
        };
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
