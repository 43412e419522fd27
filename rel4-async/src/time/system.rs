//! The date and the time of day.

use core::fmt;
use core::ops::{Add, AddAssign, Sub, SubAssign};
use core::time::Duration;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// 1970-01-01 00:00:00 UTC.
pub const UNIX_EPOCH: SystemTime = SystemTime::UNIX_EPOCH;

/// A date and a time of day, like `std::time::SystemTime`.
///
/// It holds any `i64` of seconds from [`UNIX_EPOCH`]. Serde sees that `i64`, and a `u32` of
/// nanoseconds to add to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SystemTime {
    since_earliest: Duration,
}

impl SystemTime {
    /// 1970-01-01 00:00:00 UTC.
    pub const UNIX_EPOCH: Self = Self {
        since_earliest: Duration::from_secs(i64::MIN.unsigned_abs()),
    };

    /// The present. This is no syscall, and never goes back while the machine runs.
    ///
    /// On a board without a real-time clock it counts from [`UNIX_EPOCH`] at the machine's start,
    /// and logs a warning.
    pub fn now() -> Self {
        UNIX_EPOCH + since_epoch()
    }

    /// The time from `earlier` until this. It fails if `earlier` is later.
    pub fn duration_since(&self, earlier: Self) -> Result<Duration, SystemTimeError> {
        let distance = self.since_earliest.abs_diff(earlier.since_earliest);
        match *self >= earlier {
            true => Ok(distance),
            false => Err(SystemTimeError(distance)),
        }
    }

    /// The time since then. It fails for a time in the future.
    pub fn elapsed(&self) -> Result<Duration, SystemTimeError> {
        Self::now().duration_since(*self)
    }

    /// The time that is `duration` later, if it is in range.
    pub fn checked_add(&self, duration: Duration) -> Option<Self> {
        let since_earliest = self.since_earliest.checked_add(duration)?;
        Some(Self { since_earliest })
    }

    /// The time that is `duration` earlier, if it is in range.
    pub fn checked_sub(&self, duration: Duration) -> Option<Self> {
        let since_earliest = self.since_earliest.checked_sub(duration)?;
        Some(Self { since_earliest })
    }

    fn seconds_and_nanos(self) -> (i64, u32) {
        let seconds = i64::MIN.wrapping_add_unsigned(self.since_earliest.as_secs());
        (seconds, self.since_earliest.subsec_nanos())
    }
}

#[cfg(target_os = "none")]
fn since_epoch() -> Duration {
    use crate::base::{clock, explain, facts};
    let boot_time = facts::process().boot_time.unwrap_or_else(|| {
        explain::warn(format_args!(
            "this board has no real-time clock, so `SystemTime` starts in 1970"
        ));
        0
    });
    Duration::from_nanos(boot_time.saturating_add(clock::now_nanos()))
}

#[cfg(not(target_os = "none"))]
fn since_epoch() -> Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Panics if the result is out of range.
impl Add<Duration> for SystemTime {
    type Output = Self;

    #[track_caller]
    fn add(self, duration: Duration) -> Self {
        (self.checked_add(duration)).expect("the sum is later than any `SystemTime`")
    }
}

/// Panics if the result is out of range.
impl Sub<Duration> for SystemTime {
    type Output = Self;

    #[track_caller]
    fn sub(self, duration: Duration) -> Self {
        (self.checked_sub(duration)).expect("the difference is earlier than any `SystemTime`")
    }
}

impl AddAssign<Duration> for SystemTime {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

impl SubAssign<Duration> for SystemTime {
    fn sub_assign(&mut self, duration: Duration) {
        *self = *self - duration;
    }
}

impl fmt::Debug for SystemTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = self.seconds_and_nanos();
        write!(f, "SystemTime {{ seconds: {seconds}, nanos: {nanos} }}")
    }
}

impl Serialize for SystemTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.seconds_and_nanos().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SystemTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (seconds, nanos) = <(i64, u32)>::deserialize(deserializer)?;
        if nanos >= 1_000_000_000 {
            return Err(de::Error::custom("the nanoseconds are a second or more"));
        }
        let since_earliest = Duration::new(seconds.abs_diff(i64::MIN), nanos);
        Ok(Self { since_earliest })
    }
}

/// The time that should have been the earlier one is later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemTimeError(Duration);

impl SystemTimeError {
    /// By how much it is later.
    pub fn duration(&self) -> Duration {
        self.0
    }
}

impl fmt::Display for SystemTimeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the time to count from is {:?} later", self.0)
    }
}

impl core::error::Error for SystemTimeError {}

#[cfg(all(test, not(target_os = "none")))]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn decode(seconds: i64, nanos: u32) -> postcard::Result<SystemTime> {
        postcard::from_bytes(&postcard::to_allocvec(&(seconds, nanos))?)
    }

    proptest! {
        #[test]
        fn arithmetic_and_encoding_agree_with_std(seconds: i64, nanos in 0..1_000_000_000u32, step: Duration) {
            let (whole, part) = (Duration::from_secs(seconds.unsigned_abs()), Duration::new(0, nanos));
            let std_epoch = std::time::UNIX_EPOCH;
            let (ours, theirs) = match seconds < 0 {
                true => (UNIX_EPOCH - whole + part, std_epoch - whole + part),
                false => (UNIX_EPOCH + whole + part, std_epoch + whole + part),
            };
            prop_assert_eq!(decode(seconds, nanos), Ok(ours));
            prop_assert_eq!(postcard::to_allocvec(&ours), postcard::to_allocvec(&(seconds, nanos)));
            for (ours, theirs) in [
                (ours.checked_add(step), theirs.checked_add(step)),
                (ours.checked_sub(step), theirs.checked_sub(step)),
            ] {
                prop_assert_eq!(
                    ours.map(|time| time.duration_since(UNIX_EPOCH).map_err(|error| error.duration())),
                    theirs.map(|time| time.duration_since(std_epoch).map_err(|error| error.duration()))
                );
            }
        }
    }

    #[test]
    fn a_whole_second_of_nanoseconds_is_refused() {
        assert!(decode(i64::MAX, 999_999_999).is_ok());
        assert!(decode(i64::MAX, 1_000_000_000).is_err());
    }
}
