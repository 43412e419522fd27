//! The serial port that is the console.

use super::node::{self, Node, is_compatible, number, text};
use core::ops::Range;
use fdt::Fdt;
use rel4_sys::hardware::uart;

const NS16550: &[&str] = &[uart::COMPATIBLE, "ns16550", "snps,dw-apb-uart"];
const SIFIVE: &[&str] = &["sifive,uart0"];
const SIFIVE_QUEUE_FULL: u32 = 1 << 31;

/// How to send a byte: wait until `status` shows room, and write the byte to the first register.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub width: Width,
    /// The offset of the register that tells whether there is room.
    pub status: usize,
    mask: u32,
    /// The bits of `mask` when there is.
    ready: u32,
}

/// The size of each access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Byte = 1,
    Half = 2,
    Word = 4,
}

impl Layout {
    pub fn has_room(self, status: u32) -> bool {
        status & self.mask == self.ready
    }
}

/// The port that `stdout-path` names, or without that property the first one. `None` if the kernel
/// has no driver for it. The layout's registers are aligned and lie within these addresses.
pub fn find(tree: &Fdt<'_>) -> Option<(Range<usize>, Layout)> {
    let chosen = tree.find_node("/chosen");
    let Some(path) = chosen.and_then(|chosen| text(chosen, "stdout-path")) else {
        return node::find(tree, read);
    };
    // A colon begins the line's settings, which the firmware has applied.
    let named = tree.find_node(path.split(':').next()?)?;
    // Names can repeat, but each node has its own copy.
    node::find(tree, |node| {
        core::ptr::eq(node.own.name, named.name).then(|| read(node))?
    })
}

fn read(node: Node<'_>) -> Option<(Range<usize>, Layout)> {
    let setting = |name| number(node.own, name);
    let layout = if is_compatible(node.own, NS16550) {
        Layout {
            width: match setting("reg-io-width").unwrap_or(1) {
                1 => Width::Byte,
                2 => Width::Half,
                4 => Width::Word,
                _ => return None,
            },
            status: uart::LINE_STATUS << u32::BITS.min(setting("reg-shift").unwrap_or(0) as u32),
            mask: uart::TRANSMITTER_EMPTY.into(),
            ready: uart::TRANSMITTER_EMPTY.into(),
        }
    } else if is_compatible(node.own, SIFIVE) {
        Layout {
            width: Width::Word,
            status: 0,
            mask: SIFIVE_QUEUE_FULL,
            ready: 0,
        }
    } else {
        return None;
    };
    let whole = node.regions().next()?;
    let registers = whole
        .start
        .checked_add(setting("reg-offset").unwrap_or(0))?..whole.end;
    let width = layout.width as usize;
    let is_aligned = (registers.start | layout.status).is_multiple_of(width);
    (node.is_enabled() && is_aligned && layout.status + width <= registers.len())
        .then_some((registers, layout))
}

#[cfg(test)]
mod tests {
    use super::super::test_tree::{Draft, bus, device, node};
    use super::*;

    fn alone(port: Draft) -> Option<(Range<usize>, Layout)> {
        find(&bus("").child(port).build())
    }

    fn ns16550() -> Draft {
        device("ns16550a", 0x1000, 0x100)
    }

    #[test]
    fn stdout_path_picks_the_port_by_path_or_alias() {
        let address = |path| {
            let soc = bus("soc").cells("ranges", &[0, 0x8000, 0x4000]);
            let root = bus("")
                .child(node("chosen").text("stdout-path", path))
                .child(node("aliases").text("serial1", "/soc/device@1000"))
                .child(ns16550())
                .child(soc.child(ns16550()).child(device("other", 0x2000, 0x100)));
            find(&root.build()).map(|(registers, _)| registers.start)
        };
        assert_eq!(address("/device@1000"), Some(0x1000));
        for path in [
            "/soc/device@1000",
            "/soc/device@1000:9600",
            "serial1",
            "serial1:115200n8",
        ] {
            assert_eq!(address(path), Some(0x9000), "{path}");
        }
        for path in ["/soc/device@2000", "/missing", "serial2"] {
            assert_eq!(address(path), None, "{path}");
        }
    }

    #[test]
    fn a_16550_has_the_spacing_and_width_that_its_node_gives() {
        let shape = |port| alone(port).map(|(at, layout)| (at.start, layout.status, layout.width));
        assert_eq!(shape(ns16550()), Some((0x1000, 5, Width::Byte)));
        let wide = ns16550()
            .cells("reg-shift", &[2])
            .cells("reg-io-width", &[4]);
        let wide = wide.cells("reg-offset", &[0x20]);
        assert_eq!(shape(wide), Some((0x1020, 20, Width::Word)));
    }

    #[test]
    fn a_port_that_the_kernel_cannot_drive_is_left_to_the_firmware() {
        assert_eq!(alone(ns16550().text("status", "disabled")), None);
        for (name, value) in [
            ("reg-shift", 6),
            ("reg-shift", 64),
            ("reg-io-width", 4),
            ("reg-io-width", 8),
            ("reg-offset", 0x200),
        ] {
            assert_eq!(alone(ns16550().cells(name, &[value])), None, "{name}");
        }
    }

    #[test]
    fn each_kind_of_port_shows_room_in_its_own_way() {
        let room = |port| {
            [0, 0x20, 1 << 31].map({
                let (_, layout) = alone(port).unwrap();
                move |status| layout.has_room(status)
            })
        };
        assert_eq!(room(ns16550()), [false, true, false]);
        assert_eq!(room(device("sifive,uart0", 0, 0x20)), [true, true, false]);
    }
}
