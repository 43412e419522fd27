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
