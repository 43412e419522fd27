//! The ABI of MCS counts time in microseconds, and the kernel in ticks of the clock.

use crate::arch::cpu;
use rel4_sys::mcs::MIN_BUDGET_MICROSECONDS;

const MICROSECONDS_PER_SECOND: u64 = 1_000_000;

pub fn ticks(microseconds: u64) -> u64 {
    scale(microseconds, cpu::frequency(), MICROSECONDS_PER_SECOND)
}

pub fn ticks_in_nanoseconds(nanoseconds: u64) -> u64 {
    scale(
        nanoseconds,
        cpu::frequency(),
        1000 * MICROSECONDS_PER_SECOND,
    )
}

pub fn microseconds(ticks: u64) -> u64 {
    scale(ticks, MICROSECONDS_PER_SECOND, cpu::frequency())
}

/// In ticks.
pub fn least_budget() -> u64 {
    ticks(MIN_BUDGET_MICROSECONDS)
}

/// In microseconds. It is seL4's, and leaves room to add periods to any time.
pub fn max_period() -> u64 {
    u64::MAX / cpu::frequency().div_ceil(MICROSECONDS_PER_SECOND) / 8
}

/// In two parts, so that no product overflows.
#[inline(always)]
fn scale(value: u64, to: u64, from: u64) -> u64 {
    (value / from)
        .saturating_mul(to)
        .saturating_add(value % from * to / from)
}
