//! The serial console.

use super::device_tree::uart::{self, Layout, Width};
use super::mmio::{self, Registers};
use core::fmt;
use fdt::Fdt;
use rel4_sys::hardware::uart::TRANSMIT;
use spin::Once;

/// User space can map the UART and stop it, so the wait for it is bounded.
const MAX_POLLS: usize = 1_000_000;

/// Without it, the firmware prints.
static UART: Once<(Registers, Layout)> = Once::new();

/// # Safety
/// The tree describes this machine.
#[allow(unsafe_code)]
pub(super) unsafe fn init(tree: &Fdt<'_>) {
    if let Some((addresses, layout)) = uart::find(tree)
        // SAFETY: the tree has a UART at these addresses, and the caller guarantees that it is right.
        && let Some(registers) = unsafe { Registers::new(addresses) }
    {
        UART.call_once(|| (registers, layout));
    }
}

pub fn put(byte: u8) {
    let Some(&(uart, layout)) = UART.get() else {
        #[allow(deprecated, reason = "older firmware has no other console call")]
        sbi_rt::legacy::console_putchar(byte.into());
        return;
    };
    match layout.width {
        Width::Byte => transmit::<u8>(uart, layout, byte),
        Width::Half => transmit::<u16>(uart, layout, byte),
        Width::Word => transmit::<u32>(uart, layout, byte),
    }
}

fn transmit<T: Copy + From<u8> + Into<u32>>(uart: Registers, layout: Layout, byte: u8) {
    for _ in 0..MAX_POLLS {
        if layout.has_room(uart.read::<T>(layout.status).into()) {
            break;
        }
    }
    uart.write(TRANSMIT, T::from(byte));
}

/// Prints the first `count` bytes that these words hold.
pub fn put_packed(words: impl Iterator<Item = usize>, count: usize) {
    mmio::fenced(|| words.flat_map(usize::to_le_bytes).take(count).for_each(put));
}

/// Prints a line of the kernel's own.
pub fn report(message: fmt::Arguments<'_>) {
    print(format_args!("kernel: {message}\n"));
}

pub(super) fn print(text: fmt::Arguments<'_>) {
    struct Console;

    impl fmt::Write for Console {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            text.bytes().for_each(put);
            Ok(())
        }
    }

    // The console never fails, and there would be nowhere to say so.
    let _ = fmt::write(&mut Console, text);
}
