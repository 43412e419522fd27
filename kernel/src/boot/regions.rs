//! Cutting physical memory into untypeds.

use crate::object::cap::Untyped;
use core::ops::Range;
use rel4_sys::object::MIN_UNTYPED_BITS;

/// The parts of `whole` that no hole touches, in order. The holes may come in any order.
pub fn without(whole: Range<usize>, holes: &[Range<usize>]) -> impl Iterator<Item = Range<usize>> {
    let mut start = whole.start;
    core::iter::from_fn(move || {
        while let Some(hole) = holes.iter().find(|hole| hole.contains(&start)) {
            start = hole.end;
        }
        let later = holes
            .iter()
            .filter(|hole| hole.start > start && !hole.is_empty());
        let part = start..later.map(|hole| hole.start).fold(whole.end, usize::min);
        start = start.max(part.end);
        (!part.is_empty()).then_some(part)
    })
}

/// The fewest aligned blocks that fill a region, as address and size in bits.
pub fn blocks(region: Range<usize>) -> impl Iterator<Item = (usize, u8)> {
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

    proptest! {
        #[test]
        fn what_is_left_is_what_no_hole_contains(holes in prop::collection::vec((0..70usize, 0..70usize), 0..5)) {
            let holes: Vec<_> = holes.into_iter().map(|(start, end)| start..end).collect();
            let expected = (5..60).filter(|address| !holes.iter().any(|hole| hole.contains(address)));
            prop_assert!(without(5..60, &holes).flatten().eq(expected));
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
