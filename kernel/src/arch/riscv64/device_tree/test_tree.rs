//! Device trees for tests.

use fdt::Fdt;
use std::collections::BTreeMap;
use vm_fdt::{FdtReserveEntry, FdtWriter};

/// A node that is being put together. A property that is set again is replaced.
#[derive(Default)]
pub struct Draft {
    name: String,
    properties: BTreeMap<&'static str, Vec<u8>>,
    children: Vec<Draft>,
}

pub fn node(name: &str) -> Draft {
    Draft {
        name: name.into(),
        ..Draft::default()
    }
}

/// A node whose children have addresses and sizes of one cell.
pub fn bus(name: &str) -> Draft {
    (node(name).cells("#address-cells", &[1])).cells("#size-cells", &[1])
}

pub fn region(name: &str, start: u32, size: u32) -> Draft {
    node(&format!("{name}@{start:x}")).cells("reg", &[start, size])
}

pub fn device(compatible: &str, start: u32, size: u32) -> Draft {
    region("device", start, size).text("compatible", compatible)
}

/// A hart that can be a core. The handle of its interrupt controller is 100 above its ID.
pub fn hart(id: u32) -> Draft {
    let controller = node("interrupt-controller").cells("interrupt-controller", &[]);
    node(&format!("cpu@{id:x}"))
        .text("device_type", "cpu")
        .cells("reg", &[id])
        .text("riscv,isa", "rv64imafdc")
        .text("mmu-type", "riscv,sv39")
        .child(controller.cells("phandle", &[100 + id]))
}

/// A root with these harts.
pub fn machine(harts: impl IntoIterator<Item = Draft>) -> Draft {
    let cpus = node("cpus").cells("timebase-frequency", &[1000]);
    bus("").child(harts.into_iter().fold(cpus, Draft::child))
}

impl Draft {
    pub fn cells(mut self, name: &'static str, cells: &[u32]) -> Self {
        let bytes = cells.iter().flat_map(|cell| cell.to_be_bytes());
        self.properties.insert(name, bytes.collect());
        self
    }

    pub fn text(mut self, name: &'static str, text: &str) -> Self {
        self.properties.insert(name, format!("{text}\0").into());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.properties.remove(name);
        self
    }

    pub fn child(mut self, child: Self) -> Self {
        self.children.push(child);
        self
    }

    pub fn build(self) -> Fdt<'static> {
        self.build_reserving(&[])
    }

    pub fn build_reserving(self, reservations: &[FdtReserveEntry]) -> Fdt<'static> {
        let mut writer = FdtWriter::new_with_mem_reserv(reservations).unwrap();
        self.write(&mut writer);
        Fdt::new(writer.finish().unwrap().leak()).unwrap()
    }

    fn write(&self, writer: &mut FdtWriter) {
        let node = writer.begin_node(&self.name).unwrap();
        for (name, value) in &self.properties {
            writer.property(name, value).unwrap();
        }
        self.children.iter().for_each(|child| child.write(writer));
        writer.end_node(node).unwrap();
    }
}
