//! A device tree that differs from QEMU's own.

use std::fs;
use std::ops::Range;
use std::path::Path;

use vm_fdt::{FdtReserveEntry, FdtWriter};

/// The value of a property that [`delete_marked`] deletes.
const MARK: u32 = 0xdead_beef;

/// Turns each empty node named `deleted` and each marked property into NOPs, as boot loaders do.
fn delete_marked(tree: &mut [u8]) {
    const NOP: [u8; 4] = 4u32.to_be_bytes();
    for start in (0..tree.len() - 16).step_by(4) {
        let tokens = &mut tree[start..][..16];
        if tokens == b"\0\0\0\x01deleted\0\0\0\0\x02" || tokens.ends_with(&MARK.to_be_bytes()) {
            tokens.copy_from_slice(&NOP.repeat(4));
        }
    }
}

/// Writes a node with its text properties, its numeric ones and its children.
fn node(
    tree: &mut FdtWriter,
    name: &str,
    texts: &[(&str, &str)],
    numbers: &[(&str, &[u32])],
    children: impl FnOnce(&mut FdtWriter),
) {
    let node = tree.begin_node(name).unwrap();
    for (name, text) in texts {
        tree.property(name, format!("{text}\0").as_bytes()).unwrap();
    }
    for (name, cells) in numbers {
        tree.property_array_u32(name, cells).unwrap();
    }
    children(tree);
    tree.end_node(node).unwrap();
}

/// The `plic` machine with 64 MiB, as another vendor might describe it: without `riscv,isa`, with its
/// devices on a bus that moves their addresses, with a first UART that is not the console, with
/// a deleted node and deleted properties, and with a UINTC that it does not have.
pub fn write_tree(file: &Path, in_block: &[Range<u64>], in_node: &[Range<u64>]) {
    const CELLS: [(&str, &[u32]); 2] = [("#address-cells", &[1]), ("#size-cells", &[1])];
    const DELETED: (&str, &[u32]) = ("deleted", &[MARK]);
    let device = |tree: &mut _, name, kind, reg: [u32; 2], more: &[(&str, &[u32])]| {
        let numbers = [&[DELETED, ("reg", &reg[..])], more].concat();
        node(tree, name, &[("compatible", kind)], &numbers, |_| {});
    };
    let devices = |tree: &mut _| {
        let plic = [
            ("riscv,ndev", &[64][..]),
            ("interrupts-extended", &[1, 11, 1, 9]),
        ];
        let clint = [("interrupts-extended", &[1, 3, 1, 7][..])];
        device(
            tree,
            "test@0",
            "sifive,test1\0sifive,test0",
            [0, 0x1000],
            &[],
        );
        device(
            tree,
            "clint@1f00000",
            "riscv,clint0",
            [0x1f0_0000, 0x1_0000],
            &clint,
        );
        device(
            tree,
            "plic@bf00000",
            "riscv,plic0",
            [0xbf0_0000, 0x60_0000],
            &plic,
        );
        let uintc = [("interrupts-extended", &[1, 0][..])];
        device(
            tree,
            "uintc@2e10000",
            "riscv,uintc0",
            [0x2e1_0000, 0x4000],
            &uintc,
        );
        node(tree, "deleted", &[], &[], |_| {});
        device(tree, "serial@1000000", "ns16550a", [0x100_0000, 0x100], &[]);
        device(tree, "serial@ff00000", "ns16550a", [0xff0_0000, 0x100], &[]);
    };
    let hart = |tree: &mut _| {
        let texts = [
            ("device_type", "cpu"),
            ("riscv,isa-base", "rv64i"),
            ("riscv,isa-extensions", "i\0m\0a\0f\0d\0c"),
            ("mmu-type", "riscv,sv39"),
        ];
        node(tree, "cpu@0", &texts, &[("reg", &[0])], |tree| {
            let numbers = [("interrupt-controller", &[][..]), ("phandle", &[1])];
            node(tree, "interrupt-controller", &[], &numbers, |_| {});
        });
    };
    let reservations = |tree: &mut _| {
        for Range { start, end } in in_node {
            let reg = [*start as u32, (end - start) as u32];
            node(
                tree,
                &format!("buffer@{start:x}"),
                &[],
                &[("reg", &reg)],
                |_| {},
            );
        }
    };

    let entry = |own: &Range<u64>| FdtReserveEntry::new(own.start, own.end - own.start).unwrap();
    let block = Vec::from_iter(in_block.iter().map(entry));
    let mut tree = FdtWriter::new_with_mem_reserv(&block).unwrap();
    node(&mut tree, "", &[], &[CELLS[0], DELETED, CELLS[1]], |tree| {
        node(
            tree,
            "chosen",
            &[("stdout-path", "serial1:115200n8")],
            &[],
            |_| {},
        );
        node(
            tree,
            "aliases",
            &[("serial1", "/soc/serial@ff00000")],
            &[],
            |_| {},
        );
        let ram = [("reg", &[0x8000_0000, 64 << 20][..])];
        node(
            tree,
            "memory@80000000",
            &[("device_type", "memory")],
            &ram,
            |_| {},
        );
        let cpus = [
            CELLS[0],
            ("#size-cells", &[0]),
            ("timebase-frequency", &[10_000_000]),
        ];
        node(tree, "cpus", &[], &cpus, hart);
        let bus = |ranges| [CELLS[0], CELLS[1], ("ranges", ranges)];
        node(tree, "reserved-memory", &[], &bus(&[]), reservations);
        node(
            tree,
            "soc",
            &[],
            &bus(&[0, 0x10_0000, 0x2000_0000]),
            devices,
        );
    });
    let mut bytes = tree.finish().unwrap();
    delete_marked(&mut bytes);
    fs::write(file, bytes).unwrap();
}
