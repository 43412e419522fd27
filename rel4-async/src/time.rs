//! The clock, and timers. Dropping a timer's future cancels it.

use crate::runtime::Rel4;
use crate::{Result, boot};
use core::ops::{Add, Sub};
use futures_util::TryFutureExt;
use rel4_executor::{Sleep, Timeout};
use serde::{Deserialize, Serialize};

pub use core::time::Duration;

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Converts between ticks of the `time` counter and nanoseconds, by factors with 32 fractional bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Clock {
    nanos_per_tick: u64,
    /// With 64 fractional bits and rounded up, so that a deadline is never early.
    ticks_per_nano: u128,
}

impl Clock {
    pub(crate) fn new(hertz: u64) -> Self {
        let nanos_per_tick = (NANOS_PER_SECOND << 32) / u128::from(hertz);
        Self {
            nanos_per_tick: nanos_per_tick as u64,
            ticks_per_nano: (1u128 << 96).div_ceil(nanos_per_tick),
        }
    }

    #[inline]
    fn nanos(self, ticks: u64) -> u64 {
        ((u128::from(ticks) * u128::from(self.nanos_per_tick)) >> 32) as u64
    }

    #[inline]
    fn ticks(self, nanos: u64) -> u64 {
        u128::from(nanos)
            .saturating_mul(self.ticks_per_nano)
            .div_ceil(1 << 64)
            .try_into()
            .unwrap_or(u64::MAX)
    }
}

#[inline]
pub(crate) fn now_nanos() -> u64 {
    nanos_in(rel4_sys::trap::ticks())
}

#[inline]
pub(crate) fn nanos_in(ticks: u64) -> u64 {
    boot::machine().clock.nanos(ticks)
}

/// The first tick at which [`now_nanos`] has reached `nanos`.
#[inline]
pub(crate) fn ticks_at(nanos: u64) -> u64 {
    boot::machine().clock.ticks(nanos)
}

#[inline]
pub(crate) fn ticks_in(duration: Duration) -> u64 {
    ticks_at(duration.as_nanos() as u64)
}

/// A point in time. All processes and cores share the clock, which never goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// The present. This is no syscall.
    #[inline]
    pub fn now() -> Self {
        Self(now_nanos())
    }

    /// The time since then.
    #[inline]
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// The time from the machine's start until then.
    pub fn since_boot(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

/// Saturates, centuries from now.
impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(
            self.0
                .saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)),
        )
    }
}

/// Saturates at zero.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Waits for at least `duration`.
pub fn sleep(duration: Duration) -> impl Future<Output = ()> + Unpin {
    sleep_until(Instant::now() + duration)
}

/// Waits until `deadline`.
pub fn sleep_until(deadline: Instant) -> impl Future<Output = ()> + Unpin {
    Sleep::<Rel4>::until(deadline.0)
}

/// Runs `future`, but gives up with [`Error::TimedOut`](crate::Error::TimedOut) after `duration`.
pub fn timeout<F: Future>(
    duration: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output>> {
    Timeout::<Rel4, F>::until((Instant::now() + duration).0, future).err_into()
}

#[cfg(test)]
mod tests {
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
