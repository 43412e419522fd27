//! Allocations whose size a client chooses. They give an error, where Rust's own would end the process.

use crate::{Bytes, Result};
use alloc::vec::Vec;
use core::hint::black_box;

/// What is kept free for the small allocations, which cannot fail gracefully.
const MARGIN: usize = 4 << 20;
/// The margin is checked once in so many changes to the data.
pub const CHANGES_PER_CHECK: usize = 256;
const ITEMS_PER_CHECK: usize = 4096;
/// Too many allocations of this size could use up the margin between two checks.
const LARGE: usize = 8 << 10;

/// Fails unless the heap could give this much now.
fn probe(bytes: usize) -> Result<()> {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(bytes)?;
    // The compiler may leave out an allocation that nothing uses.
    black_box(block);
    Ok(())
}

/// Fails if the heap is nearly full.
pub fn check_margin() -> Result<()> {
    probe(MARGIN)
}

/// Makes room for `count` more items, and leaves the margin free.
pub fn reserve<T>(items: &mut Vec<T>, count: usize) -> Result<()> {
    let before = items.capacity();
    items.try_reserve(count)?;
    if (items.capacity() - before) * size_of::<T>() >= LARGE {
        check_margin().inspect_err(|_| items.shrink_to(before))?;
    }
    Ok(())
}

/// Collects `items`, and leaves the margin free.
pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let (items, mut all) = (items.into_iter(), Vec::new());
    reserve(&mut all, items.size_hint().0)?;
    for item in items {
        reserve(&mut all, 1)?;
        all.push(item);
        // Each item may have a small allocation of its own.
        if all.len().is_multiple_of(ITEMS_PER_CHECK) {
            check_margin()?;
        }
    }
    Ok(all)
}

/// Copies `bytes`, and leaves the margin free.
pub fn copy(bytes: &[u8]) -> Result<Bytes> {
    if bytes.len() < LARGE {
        return Ok(bytes.into());
    }
    // `Rc` has no constructor that can fail.
    probe(bytes.len() + 2 * size_of::<usize>())?;
    let copy = bytes.into();
    check_margin().map(|()| copy)
}
