//! What a child gets without a grant.

use rel4::Result;
use rel4::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Checks that the date is the clock plus an offset, which the parent has found to be at least `nanos`.
pub fn date_follows(nanos: usize) -> Result<()> {
    let boot = UNIX_EPOCH + Duration::from_nanos(nanos as u64);
    let clock = Instant::now();
    assert!(SystemTime::now() >= boot + clock.since_boot());
    Ok(())
}
