//! The 16550 UART: the numbers of its registers, and bits in them.

/// Its name in the device tree.
pub const COMPATIBLE: &str = "ns16550a";

/// The next byte to send.
pub const TRANSMIT: usize = 0;
/// The events that interrupt.
pub const INTERRUPT_ENABLE: usize = 1;
/// The state of the transmitter and the receiver.
pub const LINE_STATUS: usize = 5;

/// [`INTERRUPT_ENABLE`]: the transmitter can take a byte.
pub const INTERRUPT_WHEN_EMPTY: u8 = 1 << 1;
/// [`LINE_STATUS`]: the transmitter can take a byte.
pub const TRANSMITTER_EMPTY: u8 = 1 << 5;
