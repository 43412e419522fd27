//! Reading the Goldfish real-time clock.

use super::Mmio;
use crate::Result;
use crate::base::clock;
use rel4_sys::hardware::rtc::{COMPATIBLE, TIME_HIGH, TIME_LOW};

/// The nanoseconds since 1970.
pub fn read(registers: &Mmio) -> u64 {
    // Reading the low half latches the high one.
    let low = registers.read(TIME_LOW);
    u64::from(registers.read(TIME_HIGH)) << 32 | u64::from(low)
}

/// The nanoseconds from 1970 until the `time` counter was 0, if the board has the clock.
pub async fn boot_time() -> Result<Option<u64>> {
    let Some(rtc) = super::find(COMPATIBLE)?.pop() else {
        return Ok(None);
    };
    let registers = Mmio::map(super::frame(rtc.address)?).await?;
    Ok(Some(read(&registers).saturating_sub(clock::now_nanos())))
}
