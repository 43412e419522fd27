//! The Goldfish real-time clock: the offsets of its registers, of 32 bits each.

/// Its name in the device tree.
pub const COMPATIBLE: &str = "google,goldfish-rtc";

/// The time in nanoseconds. Reading it latches [`TIME_HIGH`].
pub const TIME_LOW: usize = 0x00;
/// Its upper half.
pub const TIME_HIGH: usize = 0x04;
/// The time of the alarm. Writing it sets the alarm, so [`ALARM_HIGH`] comes first.
pub const ALARM_LOW: usize = 0x08;
/// Its upper half.
pub const ALARM_HIGH: usize = 0x0c;
/// 1 lets the alarm interrupt.
pub const IRQ_ENABLED: usize = 0x10;
/// A write lowers the interrupt's wire.
pub const CLEAR_INTERRUPT: usize = 0x1c;
