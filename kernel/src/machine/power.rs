//! Ending the machine.

use super::{console, hart, platform};
use core::fmt;
use rel4_sys::image::exit_command;

/// The status with which the kernel's own failures end QEMU.
const FAILURE_STATUS: u8 = 70;

pub fn exit(status: u8) -> ! {
    if let Some(finisher) = platform::reporting().and_then(|devices| devices.finisher) {
        finisher.write(0, exit_command(status));
    } else if status == 0 {
        sbi_rt::system_reset(sbi_rt::Shutdown, sbi_rt::NoReason);
    } else {
        sbi_rt::system_reset(sbi_rt::Shutdown, sbi_rt::SystemFailure);
    }
    loop {
        hart::wait_for_interrupt();
    }
}

/// Says why the kernel cannot go on, and ends the machine.
pub fn fail(reason: fmt::Arguments<'_>) -> ! {
    console::report(reason);
    exit(FAILURE_STATUS)
}
