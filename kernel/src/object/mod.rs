//! Kernel objects and the structures that link them.
//!
//! Objects are shared and every field is a `Cell`; the kernel lock makes that safe.

pub mod cap;
pub mod context;
pub mod deadlines;
pub mod graveyard;
pub mod lookup;
#[cfg(target_os = "none")]
pub mod memory;
pub mod queue;
pub mod ready;
pub mod reference;
pub mod slot;
pub mod table;
pub mod thread;
pub mod tlb;

/// The positions of the set bits in `mask`, lowest first.
#[inline]
pub fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lowest)
    })
}
