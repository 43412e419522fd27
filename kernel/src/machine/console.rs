//! The serial console.

use super::{mmio, platform};
use core::fmt;

const TRANSMIT: usize = 0;
const LINE_STATUS: usize = 5;
const TRANSMITTER_EMPTY: u8 = 1 << 5;
/// User space can map the UART and wedge it, so the wait for it is bounded.
const PATIENCE: usize = 1_000_000;

pub fn put(byte: u8) {
    let Some(uart) = platform::reporting().and_then(|devices| devices.uart) else {
        #[allow(deprecated, reason = "older firmware has no other console call")]
        sbi_rt::legacy::console_putchar(byte.into());
        return;
    };
    for _ in 0..PATIENCE {
        if uart.read::<u8>(LINE_STATUS) & TRANSMITTER_EMPTY != 0 {
            break;
        }
    }
    uart.write(TRANSMIT, byte);
}

/// Prints the first `count` bytes that these words hold.
pub fn put_packed(words: impl Iterator<Item = usize>, count: usize) {
    mmio::fenced(|| words.flat_map(usize::to_le_bytes).take(count).for_each(put));
}

/// Prints a line of the kernel's own.
pub fn report(message: fmt::Arguments<'_>) {
    struct Console;

    impl fmt::Write for Console {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.bytes().for_each(put);
            Ok(())
        }
    }

    // The console never fails, and there would be nowhere to say so.
    let _ = fmt::write(&mut Console, format_args!("kernel: {message}\n"));
}
