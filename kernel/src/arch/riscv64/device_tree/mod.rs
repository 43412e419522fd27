//! What the device tree says about the machine. Nothing here touches the hardware, so it is tested
//! on the host.

pub mod controllers;
pub mod harts;
mod isa;
pub mod memory;
mod node;
#[cfg(test)]
mod test_tree;
pub mod uart;

use core::ops::Range;
use fdt::Fdt;
use rel4_sys::hardware::finisher;

/// The kernel's command line, which need not be UTF-8.
pub fn boot_arguments<'a>(tree: &Fdt<'a>) -> &'a [u8] {
    let chosen = tree.find_node("/chosen");
    let line = chosen.and_then(|chosen| chosen.property("bootargs"));
    let line = line.and_then(|line| line.value.split(|&byte| byte == 0).next());
    line.unwrap_or_default()
}

/// The registers of QEMU's test device, which ends the machine with a status.
pub fn finisher(tree: &Fdt<'_>) -> Option<Range<usize>> {
    node::find_device(tree, &[finisher::COMPATIBLE], |device| {
        device.regions().next()
    })
}
