//! The addresses that the SDK's tests and their peer agree on.

/// Where a test or the peer maps pages of its own. No test leaves it mapped.
pub const SCRATCH: usize = 0x4000_0000;
/// Where the peer's own page table shows the gigabyte that it is after.
pub const WINDOW: usize = 0xffff_ffc0_0000_0000;
