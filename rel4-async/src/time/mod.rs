//! The clock, the date, and timers. Dropping a timer's future cancels it.

mod system;

use crate::base::clock::now_nanos;
use crate::base::task::Rel4;
use crate::{Error, Result};
use core::ops::{Add, Sub};
use rel4_executor::{Sleep, Timeout};

pub use core::time::Duration;
pub use system::{SystemTime, SystemTimeError, UNIX_EPOCH};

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

/// Runs `future`, but gives up with [`Error::TimedOut`] after `duration`.
pub fn timeout<F: Future>(
    duration: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output>> {
    Timeout::<Rel4, F, Error>::until((Instant::now() + duration).0, future)
}
