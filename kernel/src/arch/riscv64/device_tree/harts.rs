//! The harts that become the cores.

use super::isa::Isa;
use super::node::{integer, is_okay, number, text};
use arrayvec::ArrayVec;
use fdt::Fdt;
use fdt::node::FdtNode;
use rel4_sys::MAX_CORES;

pub struct Hart {
    pub id: usize,
    /// By which an interrupt controller names it.
    handle: usize,
    pub has_hypervisor: bool,
    pub has_sstc: bool,
    /// Whether it has registers that close state to the modes below.
    pub has_state_enables: bool,
}

impl Hart {
    /// `None` if the kernel cannot run on it.
    fn read(cpu: FdtNode<'_, '_>, boot_hart: usize) -> Option<Self> {
        let (id, isa) = (number(cpu, "reg")?, Isa::of(cpu)?);
        // The boot hart has shown that it translates addresses, whatever the tree says.
        let has_mmu =
            id == boot_hart || text(cpu, "mmu-type").is_some_and(|own| own != "riscv,none");
        let mut children = cpu.children();
        let controller = children.find(|node| node.property("interrupt-controller").is_some())?;
        (is_okay(cpu) && has_mmu && isa.has("d")).then_some(Self {
            id,
            handle: number(controller, "phandle")?,
            has_hypervisor: isa.has("h"),
            has_sstc: isa.has("sstc"),
            has_state_enables: isa.has("smstateen") || isa.has("ssstateen"),
        })
    }
}

pub struct Harts {
    /// The first usable harts of the device tree, and always the boot hart.
    pub cores: ArrayVec<Hart, MAX_CORES>,
    /// Steps of the `time` counter in a second.
    pub frequency: u64,
}

impl Harts {
    /// `most` is from 1 to [`MAX_CORES`].
    pub fn read(tree: &Fdt<'_>, boot_hart: usize, most: usize) -> Result<Self, &'static str> {
        let cpus = tree.find_node("/cpus");
        let cpus = cpus.ok_or("the device tree has no /cpus")?;
        let frequency = number(cpus, "timebase-frequency").filter(|&frequency| frequency != 0);
        let frequency = frequency.ok_or("the device tree's /cpus has no timebase-frequency")?;
        let usable = (cpus.children())
            .filter(|&cpu| text(cpu, "device_type") == Some("cpu"))
            .filter_map(|cpu| Hart::read(cpu, boot_hart));
        let mut cores = ArrayVec::<Hart, MAX_CORES>::new();
        for hart in usable {
            if cores.len() < most {
                cores.push(hart);
            } else if hart.id == boot_hart {
                cores[most - 1] = hart;
            }
        }
        if !cores.iter().any(|hart| hart.id == boot_hart) {
            let mut own = cpus
                .children()
                .filter(|&cpu| number(cpu, "reg") == Some(boot_hart));
            return Err(if own.any(Isa::lacks_base) {
                "the device tree gives the boot hart riscv,isa-extensions but no riscv,isa-base"
            } else {
                "the device tree does not describe the boot hart as an enabled RV64GC hart"
            });
        }
        Ok(Self {
            cores,
            frequency: frequency as u64,
        })
    }

    /// Each core's place among a controller's outputs, if it has one to this interrupt of each.
    pub(super) fn outputs(
        &self,
        controller: FdtNode<'_, '_>,
        interrupt: usize,
    ) -> Option<[usize; MAX_CORES]> {
        let (cells, _) = controller
            .property("interrupts-extended")?
            .value
            .as_chunks();
        let outputs: &[[[u8; 4]; 2]] = cells.as_chunks().0;
        let mut places = [0; MAX_CORES];
        for (place, hart) in places.iter_mut().zip(&self.cores) {
            let wanted = [hart.handle, interrupt].map(Some);
            *place =
                (outputs.iter()).position(|output| output.map(|cell| integer(&cell)) == wanted)?;
        }
        Some(places)
    }
}

#[cfg(test)]
mod tests {
    use super::super::test_tree::{Draft, hart, machine};
    use super::*;

    fn ids(harts: impl IntoIterator<Item = Draft>, boot_hart: usize) -> Vec<usize> {
        let harts = Harts::read(&machine(harts).build(), boot_hart, MAX_CORES).unwrap();
        harts.cores.iter().map(|hart| hart.id).collect()
    }

    #[test]
    fn the_list_of_extensions_is_enough_and_beats_the_string() {
        for cpu in [hart(0).without("riscv,isa"), hart(0)] {
            let cpu = (cpu.text("riscv,isa-base", "rv64i"))
                .text("riscv,isa-extensions", "i\0d\0h\0ssstateen\0sstc");
            let hart = &Harts::read(&machine([cpu]).build(), 0, 1).unwrap().cores[0];
            assert!(hart.has_hypervisor && hart.has_sstc && hart.has_state_enables);
        }
    }

    #[test]
    fn a_missing_base_is_named() {
        let cpu = hart(0)
            .without("riscv,isa")
            .text("riscv,isa-extensions", "i\0d");
        let error = Harts::read(&machine([cpu]).build(), 0, 1).err().unwrap();
        assert!(error.ends_with("no riscv,isa-base"));
    }

    #[test]
    fn a_hart_that_cannot_run_the_kernel_is_no_core() {
        let harts = [
            hart(0).without("mmu-type"),
            hart(1).text("mmu-type", "riscv,none"),
            hart(2).text("status", "fail"),
            hart(3).text("riscv,isa", "rv64imac"),
            hart(4).text("riscv,isa", "rv32imafdc"),
            hart(5),
            hart(6).without("mmu-type"),
        ];
        assert_eq!(ids(harts, 6), [5, 6]);
        assert!(Harts::read(&machine([hart(0)]).build(), 1, 1).is_err());
    }

    #[test]
    fn the_boot_hart_is_a_core_among_too_many() {
        assert_eq!(ids((0..12).map(hart), 10), [0, 1, 2, 3, 4, 5, 6, 10]);
        assert_eq!(ids((0..12).map(hart), 3), [0, 1, 2, 3, 4, 5, 6, 7]);
        let alone = Harts::read(&machine((0..4).map(hart)).build(), 2, 1).unwrap();
        assert!(alone.cores.iter().map(|hart| hart.id).eq([2]));
    }
}
