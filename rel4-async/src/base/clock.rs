//! The `time` counter, in ticks and in nanoseconds.

use super::facts;
use core::time::Duration;

pub use rel4_sys::protocol::clock::Clock;

#[inline]
pub fn now_nanos() -> u64 {
    nanos_in(rel4_sys::trap::ticks())
}

#[inline]
pub fn nanos_in(ticks: u64) -> u64 {
    facts::machine().clock.nanos(ticks)
}

/// The first tick at which [`now_nanos`] has reached `nanos`.
#[inline]
pub fn ticks_at(nanos: u64) -> u64 {
    facts::machine().clock.ticks(nanos)
}

#[inline]
pub fn ticks_in(duration: Duration) -> u64 {
    ticks_at(duration.as_nanos() as u64)
}
