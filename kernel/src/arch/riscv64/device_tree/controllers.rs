//! The interrupt controllers.

use super::harts::Harts;
use super::node::{find_device, is_compatible, number};
use core::ops::Range;
use fdt::Fdt;
use fdt::node::FdtNode;
use rel4_sys::MAX_CORES;
use rel4_sys::hardware::uintc;

const USER_SOFTWARE_INTERRUPT: usize = 0;
const SUPERVISOR_EXTERNAL_INTERRUPT: usize = 9;

const PLIC: &[&str] = &["riscv,plic0", "sifive,plic-1.0.0"];
const APLIC: &[&str] = &["riscv,aplic"];
const IMSIC: &[&str] = &["riscv,imsics"];
const UINTC: &[&str] = &[uintc::COMPATIBLE];
const CORE_LOCAL: &[&str] = &[
    "riscv,clint0",
    "sifive,clint0",
    "riscv,aclint-mswi",
    "riscv,aclint-sswi",
    "riscv,aclint-mtimer",
];

/// The controller that takes the devices' wires to supervisor mode.
pub struct Description {
    /// Those of the PLIC or the APLIC.
    pub registers: Range<usize>,
    /// The highest source.
    pub sources: usize,
    /// Each core's context in the PLIC, or its position among the IMSICs.
    pub outputs: [usize; MAX_CORES],
    /// `None` with a PLIC.
    pub files: Option<Files>,
}

/// The supervisor-level IMSICs.
pub struct Files {
    pub registers: Range<usize>,
    /// The highest identity.
    pub identities: usize,
    /// Each hart has `1 << guest_bits` pages.
    pub guest_bits: usize,
}

pub fn find(tree: &Fdt<'_>, harts: &Harts) -> Option<Description> {
    let mut found = find_aia(tree, harts).or_else(|| find_plic(tree, harts))?;
    // On QEMU's `virt` no device has source 96, and seL4 refuses it. The PLIC of QEMU 7.2 does not
    // even have it: its tree counts source 0.
    if found.sources == 96 && is_compatible(tree.find_node("/")?, &["riscv-virtio"]) {
        found.sources = 95;
    }
    Some(found)
}

/// The registers of the machine's UINTC if it has one, or why that cannot be used.
pub fn find_uintc(tree: &Fdt<'_>, harts: &Harts) -> Option<Result<Range<usize>, &'static str>> {
    find_device(tree, UINTC, |node| {
        // A receiver has 16 bits for the ID of its hart.
        let reaches_all = harts.outputs(node.own, USER_SOFTWARE_INTERRUPT).is_some()
            && (harts.cores.iter()).all(|hart| u16::try_from(hart.id).is_ok());
        let registers = node.regions().next()?;
        Some((reaches_all.then_some(registers)).ok_or("it does not reach every core"))
    })
}

/// Whether the node is a controller of any kind and for any mode.
pub(super) fn is_controller(node: FdtNode<'_, '_>) -> bool {
    node.compatible().is_some_and(|own| {
        let kinds = [PLIC, APLIC, IMSIC, UINTC, CORE_LOCAL];
        (own.all()).any(|name| kinds.iter().any(|names| names.contains(&name)))
    })
}

fn find_aia(tree: &Fdt<'_>, harts: &Harts) -> Option<Description> {
    let (files, outputs, handle) = find_device(tree, IMSIC, |node| {
        let files = Files {
            registers: node.regions().next()?,
            identities: number(node.own, "riscv,num-ids")?,
            guest_bits: number(node.own, "riscv,guest-index-bits").unwrap_or(0),
        };
        Some((
            files,
            harts.outputs(node.own, SUPERVISOR_EXTERNAL_INTERRUPT)?,
            number(node.own, "phandle")?,
        ))
    })?;
    let (registers, sources) = find_device(tree, APLIC, |node| {
        let sources = number(node.own, "riscv,num-sources")?;
        (number(node.own, "msi-parent")? == handle).then_some((node.regions().next()?, sources))
    })?;
    Some(Description {
        registers,
        sources,
        outputs,
        files: Some(files),
    })
}

fn find_plic(tree: &Fdt<'_>, harts: &Harts) -> Option<Description> {
    find_device(tree, PLIC, |node| {
        Some(Description {
            registers: node.regions().next()?,
            sources: number(node.own, "riscv,ndev")?,
            outputs: harts.outputs(node.own, SUPERVISOR_EXTERNAL_INTERRUPT)?,
            files: None,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::super::test_tree::{Draft, device, hart, machine};
    use super::*;

    fn found(board: &str, devices: impl IntoIterator<Item = Draft>) -> Description {
        let root = machine([hart(0).without("mmu-type"), hart(1)]).text("compatible", board);
        let tree = devices.into_iter().fold(root, Draft::child).build();
        find(&tree, &Harts::read(&tree, 1, MAX_CORES).unwrap()).unwrap()
    }

    #[test]
    fn a_uintc_must_reach_the_user_mode_of_every_core() {
        let found = |outputs: Option<&[u32]>| {
            let controller = |outputs| {
                device(uintc::COMPATIBLE, 0x1000, 0x4000).cells("interrupts-extended", outputs)
            };
            let root = machine([hart(0), hart(1)]);
            let tree = (outputs.map(controller).into_iter())
                .fold(root, Draft::child)
                .build();
            find_uintc(&tree, &Harts::read(&tree, 0, MAX_CORES).unwrap())
        };
        let refused = Some(Err("it does not reach every core"));
        assert_eq!(found(Some(&[100, 0, 101, 0])), Some(Ok(0x1000..0x5000)));
        assert_eq!(found(Some(&[100, 0])), refused);
        assert_eq!(found(Some(&[100, 0, 101, 9])), refused);
        assert_eq!(found(None), None);
    }

    fn plic(sources: u32) -> [Draft; 1] {
        [device("riscv,plic0", 0x1000, 0x1000)
            .cells("riscv,ndev", &[sources])
            .cells("interrupts-extended", &[100, 11, 101, 11, 101, 9])]
    }

    /// The machine-level domain and files, and then the supervisor's.
    fn aia(sources: u32) -> impl Iterator<Item = Draft> {
        [11, 9].into_iter().flat_map(move |interrupt| {
            let files = device("riscv,imsics", interrupt << 16, 0x2000)
                .cells("phandle", &[interrupt])
                .cells("riscv,num-ids", &[255])
                .cells("interrupts-extended", &[100, interrupt, 101, interrupt]);
            let domain = device("riscv,aplic", interrupt << 12, 0x1000)
                .cells("msi-parent", &[interrupt])
                .cells("riscv,num-sources", &[sources]);
            [files, domain]
        })
    }

    #[test]
    fn the_count_of_sources_is_the_highest_one() {
        for count in [32, 53, 64, 96] {
            assert_eq!(found("a,board", plic(count)).sources, count as usize);
            assert_eq!(found("a,board", aia(count)).sources, count as usize);
        }
    }

    #[test]
    fn virt_has_95_sources_in_every_version_of_qemu() {
        for count in [95, 96] {
            assert_eq!(found("riscv-virtio", plic(count)).sources, 95);
            assert_eq!(found("riscv-virtio", aia(count)).sources, 95);
        }
    }

    #[test]
    fn each_core_gets_the_output_to_its_supervisor_mode() {
        assert_eq!(found("a,board", plic(1)).outputs[0], 2);
        let aia = found("a,board", aia(1));
        let files = aia.files.unwrap().registers.start;
        assert_eq!(
            (aia.outputs[0], aia.registers.start, files),
            (1, 0x9000, 0x9_0000)
        );
    }
}
