//! Arithmetic on regions of physical memory.

use crate::object::cap::Untyped;
use core::ops::Range;
use rel4_sys::object::MIN_UNTYPED_BITS;

/// The parts of `whole` that no hole touches, in order. The holes may come in any order.
pub fn without(
    whole: Range<usize>,
    holes: impl Iterator<Item = Range<usize>> + Clone,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut start = whole.start;
    core::iter::from_fn(move || {
        while let Some(hole) = holes.clone().find(|hole| hole.contains(&start)) {
            start = hole.end;
        }
        let later = (holes.clone()).filter(|hole| hole.start > start && !hole.is_empty());
        let part = start..later.map(|hole| hole.start).fold(whole.end, usize::min);
        start = start.max(part.end);
        (!part.is_empty()).then_some(part)
    })
}

/// The parts of `whole` that one of the regions covers, in order. The regions may overlap.
pub fn within(
    whole: Range<usize>,
    regions: impl Iterator<Item = Range<usize>> + Clone,
) -> impl Iterator<Item = Range<usize>> + Clone {
    without(whole.clone(), without(whole, regions))
}

/// The first region of `enough` bytes, or else the largest.
pub fn large_enough(
    regions: impl Iterator<Item = Range<usize>>,
    enough: usize,
) -> Option<Range<usize>> {
    regions.min_by_key(|region| enough.saturating_sub(region.len()))
}

/// Divides `room` entries between these numbers of device blocks and RAM blocks. Devices come first,
/// because a driver needs one certain address, while any RAM can stand in for other RAM.
pub fn share(room: usize, [devices, ram]: [usize; 2]) -> [usize; 2] {
    /// RAM has this many entries however many devices there are.
    const MIN_RAM: usize = 32;
    let devices = devices.min(room.saturating_sub(ram.min(MIN_RAM)));
    [devices, ram.min(room - devices)]
}

/// The `limit` largest blocks, in their order. Among those of one size, the first are kept.
pub fn largest(
    blocks: impl Iterator<Item = (usize, u8)> + Clone,
    mut limit: usize,
) -> impl Iterator<Item = (usize, u8)> {
    let mut to_keep = [0; Untyped::MAX_BITS as usize + 1];
    (blocks.clone()).for_each(|(_, bits)| to_keep[usize::from(bits)] += 1);
    for count in to_keep.iter_mut().rev() {
        *count = limit.min(*count);
        limit -= *count;
    }
    blocks.filter(move |&(_, bits)| {
        let count = &mut to_keep[usize::from(bits)];
        count.checked_sub(1).map(|rest| *count = rest).is_some()
    })
}

/// The fewest aligned blocks that fill a region, as address and size in bits.
pub fn blocks(region: Range<usize>) -> impl Iterator<Item = (usize, u8)> + Clone {
    let mut start = region.start.next_multiple_of(1 << MIN_UNTYPED_BITS);
    core::iter::from_fn(move || {
        let fitting = region.end.checked_sub(start)?.checked_ilog2()?;
        let bits = (fitting.min(start.trailing_zeros()) as u8).min(Untyped::MAX_BITS);
        let block = (usize::from(bits) >= MIN_UNTYPED_BITS).then_some((start, bits))?;
        start += 1 << bits;
        Some(block)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn no_block_is_too_large_to_pack() {
        assert!(
            blocks(0..1 << 39)
                .map(|(_, bits)| bits)
                .eq([Untyped::MAX_BITS; 16])
        );
    }

    #[test]
    fn the_first_region_that_is_large_enough_beats_a_larger_one() {
        let regions = || [0..1, 10..15, 20..29, 30..32].into_iter();
        assert_eq!(large_enough(regions(), 4), Some(10..15));
        assert_eq!(large_enough(regions(), 100), Some(20..29));
    }

    #[test]
    fn the_smallest_blocks_make_room_for_the_rest() {
        let blocks = || [12, 30, 4, 12, 20].into_iter().enumerate();
        let kept = |limit| Vec::from_iter(largest(blocks(), limit).map(|(address, _)| address));
        assert_eq!(kept(6), [0, 1, 2, 3, 4]);
        assert_eq!(kept(3), [0, 1, 4]);
        assert_eq!(kept(1), [1]);
    }

    #[test]
    fn ram_gives_way_to_devices_but_keeps_some_entries() {
        assert_eq!(share(230, [50, 20]), [50, 20]);
        assert_eq!(share(230, [90, 300]), [90, 140]);
        assert_eq!(share(230, [300, 300]), [198, 32]);
        assert_eq!(share(230, [300, 10]), [220, 10]);
    }

    proptest! {
        #[test]
        fn what_is_left_is_what_no_hole_contains(holes in prop::collection::vec((0..70usize, 0..70usize), 0..5)) {
            let holes: Vec<_> = holes.into_iter().map(|(start, end)| start..end).collect();
            let expected = (5..60).filter(|address| !holes.iter().any(|hole| hole.contains(address)));
            prop_assert!(without(5..60, holes.iter().cloned()).flatten().eq(expected));
            let covered = (5..60).filter(|address| holes.iter().any(|hole| hole.contains(address)));
            prop_assert!(within(5..60, holes.iter().cloned()).flatten().eq(covered));
        }

        #[test]
        fn blocks_are_aligned_and_fill_their_region(start in 0..1usize << 36, length in 0..1usize << 36) {
            let mut next = start.next_multiple_of(16);
            for (address, bits) in blocks(start..start + length) {
                prop_assert!(address == next && address.is_multiple_of(1 << bits));
                next += 1 << bits;
                prop_assert!(next <= start + length);
            }
            prop_assert!(next + 16 > start + length);
        }
    }
}
