//! The rate of the `time` counter, as a parent passes it to its child.

use serde::{Deserialize, Serialize};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Converts between ticks of the `time` counter and nanoseconds, by factors with 32 fractional bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Clock {
    nanos_per_tick: u64,
    /// With 64 fractional bits and rounded up, so that a deadline is never early.
    ticks_per_nano: u128,
}

impl Clock {
    /// For a counter of this frequency.
    pub fn new(hertz: u64) -> Self {
        let nanos_per_tick = (NANOS_PER_SECOND << 32) / u128::from(hertz);
        Self {
            nanos_per_tick: nanos_per_tick as u64,
            ticks_per_nano: (1u128 << 96).div_ceil(nanos_per_tick),
        }
    }

    /// The nanoseconds in `ticks`, rounded down.
    #[inline]
    pub fn nanos(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.nanos_per_tick)) >> 32) as u64
    }

    /// The ticks in `nanos`, rounded up.
    #[inline]
    pub fn ticks(self, nanos: u64) -> u64 {
        u128::from(nanos)
            .saturating_mul(self.ticks_per_nano)
            .div_ceil(1 << 64)
            .try_into()
            .unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_deadline_is_neither_early_nor_late(hertz in 32_768..1_000_000_000u64, nanos in 0..1u64 << 60) {
            let clock = Clock::new(hertz);
            let ticks = clock.ticks(nanos);
            prop_assert!(clock.nanos(ticks) >= nanos);
            prop_assert!(clock.nanos(ticks.saturating_sub(2)) <= nanos);
        }
    }
}
