//! The count of instructions, which is exact under `icount`.

use rel4::Result;

pub const ROUNDS: usize = 101;

/// The instructions that this core has run, in any mode.
#[inline(always)]
pub fn instructions() -> u64 {
    #[cfg(target_arch = "riscv64")]
    {
        let count;
        // SAFETY: reading a counter has no effect.
        unsafe { core::arch::asm!("rdinstret {}", out(reg) count, options(nostack)) };
        count
    }
    #[cfg(not(target_arch = "riscv64"))]
    panic!("the counter needs the guest")
}

/// The median of [`ROUNDS`] rounds, which leaves out the peer's start and any tick.
#[inline(always)]
pub fn median(mut round: impl FnMut() -> Result<u64>) -> Result<u64> {
    let mut counts = [0; ROUNDS];
    for count in &mut counts {
        *count = round()?;
    }
    counts.sort_unstable();
    Ok(counts[ROUNDS / 2])
}
