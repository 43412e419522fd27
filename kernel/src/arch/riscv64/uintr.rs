//! User interrupts by the guest files of an IMSIC, whose threads run in VS-mode.
//!
//! These functions are all that the kernel knows of a backend. Those that take a [`File`] are called
//! only where [`files`] is not 0.

use super::controller::Aia;
use super::{guest, mmio, platform};
use crate::arch::{File, Line};

pub use guest::{initial_context, load, trap_waits, unload, wake_time, watch};

fn aia() -> &'static Aia {
    let aia = platform::get().guest_controller();
    aia.expect("only a machine with guest files hands one out")
}

/// How many files each core has.
pub fn files() -> usize {
    platform::get().guest_files
}

/// The physical address of the page by which user space signals a file.
pub fn doorbell(core: usize, file: File) -> usize {
    aia().imsic.doorbell(core, file.get())
}

/// Makes a vector pending in a file.
pub fn signal(core: usize, file: File, vector: usize) {
    aia().imsic.signal(core, file.get(), vector);
}

/// Empties and disables a file of this core.
pub fn reset(file: File) {
    guest::reset_file(file, aia().imsic.identities);
}

/// Sends a source to a file of its core, past the kernel.
pub fn route(line: Line, file: File, vector: usize) {
    let aia = aia();
    mmio::fenced(|| {
        aia.aplic
            .connect(line, aia.target(line.core, file.get(), vector));
        aia.aplic.unmask(line.source);
    });
}

/// Sends a routed level source again if its wire is still high.
pub fn acknowledge(line: Line) {
    if !line.edge {
        mmio::fenced(|| aia().aplic.repeat_if_asserted(line.source));
    }
}
