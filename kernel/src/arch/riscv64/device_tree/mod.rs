//! What the device tree says about the machine. Nothing here touches the hardware, so it is tested
//! on the host.

pub mod controllers;
pub mod harts;
mod isa;
pub mod memory;
#[cfg(test)]
mod test_tree;
pub mod uart;

use core::ops::Range;
use fdt::Fdt;
use rel4_sys::hardware::device_tree::node;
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

#[cfg(test)]
mod tests {
    use super::node::{Node, find_device};
    use super::test_tree::{Draft, bus, device};

    fn address(root: Draft) -> Option<usize> {
        let first = |node: Node<'_>| Some(node.regions().next()?.start);
        find_device(&root.build(), &["wanted"], first)
    }

    #[test]
    fn an_address_goes_through_the_ranges_of_every_bus() {
        let at = |start| {
            let inner = bus("inner").cells("ranges", &[0, 0x5000, 0x100, 0x1000, 0x7000, 0x100]);
            let outer = (bus("outer").cells("ranges", &[0x4000, 2, 0, 0x4000]))
                .child(inner.child(device("wanted", start, 0x10)));
            address(bus("").cells("#address-cells", &[2]).child(outer))
        };
        assert_eq!(at(0x20), Some(0x2_0000_1020));
        assert_eq!(at(0x1020), Some(0x2_0000_3020));
        assert_eq!(at(0x100), None);
    }

    #[test]
    fn empty_ranges_keep_an_address_and_missing_ones_hide_it() {
        let on = |soc: Draft| address(bus("").child(soc.child(device("wanted", 0x20, 0x10))));
        assert_eq!(on(bus("soc").cells("ranges", &[])), Some(0x20));
        assert_eq!(on(bus("soc")), None);
    }

    #[test]
    fn a_device_that_is_not_in_use_is_passed_over() {
        let off = bus("soc").cells("ranges", &[]).text("status", "disabled");
        let root = bus("")
            .child(device("wanted", 0x10, 1).text("status", "reserved"))
            .child(off.child(device("wanted", 0x20, 1)))
            .child(device("wanted", 0x30, 1).text("status", "okay"));
        assert_eq!(address(root), Some(0x30));
    }
}
