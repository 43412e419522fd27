//! Ending the machine.

use super::mmio::Registers;
use super::{console, cpu, device_tree};
use core::fmt;
use fdt::Fdt;
use rel4_sys::hardware::finisher::{COMMAND, exit_command};
use rel4_sys::tool::report::Exit;
use spin::Once;

/// The status with which the kernel's own failures end QEMU.
const FAILURE_STATUS: u8 = 70;

static FINISHER: Once<Registers> = Once::new();

/// # Safety
/// The tree describes this machine.
#[allow(unsafe_code)]
pub(super) unsafe fn init(tree: &Fdt<'_>) {
    if let Some(addresses) = device_tree::finisher(tree)
        // SAFETY: the tree has the device at these addresses, and the caller guarantees that it is right.
        && let Some(registers) = unsafe { Registers::new(addresses) }
    {
        FINISHER.call_once(|| registers);
    }
}

pub fn exit(status: u8) -> ! {
    if let Some(finisher) = FINISHER.get() {
        finisher.write(COMMAND, exit_command(status));
    } else {
        // The firmware may be unable to shut down, and does not pass the status on.
        console::print(format_args!("{}", Exit(status)));
        match status {
            0 => sbi_rt::system_reset(sbi_rt::Shutdown, sbi_rt::NoReason),
            _ => sbi_rt::system_reset(sbi_rt::Shutdown, sbi_rt::SystemFailure),
        };
    }
    loop {
        cpu::wait_for_interrupt();
    }
}

/// Says why the kernel cannot go on, and ends the machine.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    console::report(reason);
    exit(FAILURE_STATUS)
}
