//! What a child gets without a grant.

use rel4::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use rel4::{Env, Result, random};

/// Checks that the date is the clock plus an offset, which the parent has found to be at least `nanos`.
pub fn date_follows(nanos: usize) -> Result<()> {
    let boot = UNIX_EPOCH + Duration::from_nanos(nanos as u64);
    let clock = Instant::now();
    assert!(SystemTime::now() >= boot + clock.since_boot());
    Ok(())
}

/// Puts its first random bytes in the memory that it has been granted.
pub async fn draw(env: Env) -> Result<()> {
    let mut bytes = [0; 16];
    random::fill(&mut bytes)?;
    let memory = env.granted_memory("drawn").await?;
    memory.map().await?.write(0, &bytes)
}

pub fn has_no_random_numbers() -> Result<()> {
    assert!(random::fill(&mut [0]).is_err());
    Ok(())
}
