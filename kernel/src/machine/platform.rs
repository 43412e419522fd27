//! What the machine has, read once from the device tree.

use super::aplic::Aplic;
use super::controller::{Aia, Controller};
use super::imsic::Imsic;
use super::mmio::Registers;
use super::plic::Plic;
use super::{guest, mmu};
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use fdt::Fdt;
use fdt::node::FdtNode;
use rel4_sys::MAX_CORES;
use spin::Once;

/// The most guest files of a core that the kernel hands out.
pub const MAX_GUEST_FILES: usize = 7;

const PLIC: &[&str] = &["riscv,plic0", "sifive,plic-1.0.0"];
const APLIC: &[&str] = &["riscv,aplic"];
const IMSIC: &[&str] = &["riscv,imsics"];
const CORE_LOCAL: &[&str] = &[
    "riscv,clint0",
    "riscv,aclint-mswi",
    "riscv,aclint-sswi",
    "riscv,aclint-mtimer",
];
const SUPERVISOR_EXTERNAL_INTERRUPT: usize = 9;

pub struct Platform {
    cores: usize,
    hart_ids: [usize; MAX_CORES],
    /// Steps of the `time` counter in a second.
    pub frequency: u64,
    pub controller: Controller,
    /// The highest interrupt source.
    pub sources: usize,
    /// Guest files on each core; 0 if anything that VS-mode needs is missing.
    pub guest_files: usize,
    pub(super) has_sstc: bool,
}

/// The devices by which the kernel reports, known before anything else can go wrong.
pub(super) struct Reporting {
    pub uart: Option<Registers>,
    pub finisher: Option<Registers>,
}

static PLATFORM: Once<Platform> = Once::new();
static REPORTING: Once<Reporting> = Once::new();
/// Apart from the rest, so that a switch of address space reads it without a fence.
static HAS_ASIDS: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn get() -> &'static Platform {
    PLATFORM.get().expect("the platform is found first")
}

pub(super) fn reporting() -> Option<&'static Reporting> {
    REPORTING.get()
}

#[inline]
pub fn has_asids() -> bool {
    HAS_ASIDS.load(Relaxed)
}

impl Platform {
    /// The hart of each core.
    pub fn hart_ids(&self) -> &[usize] {
        &self.hart_ids[..self.cores]
    }

    /// The controller, if threads can take interrupts from it themselves.
    pub fn guest_controller(&self) -> Option<&Aia> {
        match &self.controller {
            Controller::Aia(aia) if self.guest_files != 0 => Some(aia),
            _ => None,
        }
    }
}

/// Finds the hardware, and quiets its interrupt sources.
pub fn discover(tree: &Fdt<'_>, boot_hart: usize) -> Result<&'static Platform, &'static str> {
    let device = |names| tree.find_compatible(names).and_then(registers);
    REPORTING.call_once(|| Reporting {
        uart: device(&["ns16550a"]),
        finisher: device(&["sifive,test0"]),
    });
    HAS_ASIDS.store(mmu::probe_asids(), Relaxed);

    let harts = Harts::read(tree, boot_hart).ok_or("the device tree describes no usable hart")?;
    let (controller, sources) = find_aia(tree, &harts)
        .or_else(|| find_plic(tree, &harts))
        .ok_or("the machine has neither a PLIC nor an APLIC with IMSICs")?;
    let guest_files = match &controller {
        Controller::Aia(aia) if harts.has_hypervisor && harts.has_sstc => {
            let pages = (1 << aia.imsic.guest_bits) - 1;
            guest::probe().min(pages).min(MAX_GUEST_FILES)
        }
        _ => 0,
    };
    let sources = sources.min(controller.max_source());
    controller.init(sources, harts.count);
    Ok(PLATFORM.call_once(|| Platform {
        cores: harts.count,
        hart_ids: harts.ids,
        frequency: harts.frequency,
        controller,
        sources,
        guest_files,
        has_sstc: harts.has_sstc,
    }))
}

/// The machine's RAM.
pub fn ram<'t>(tree: &'t Fdt<'_>) -> impl Iterator<Item = Range<usize>> + 't {
    tree.all_nodes()
        .filter(|&node| text(node, "device_type") == Some("memory"))
        .flat_map(regions)
}

/// The devices that user space must never map.
pub fn private_devices<'t>(tree: &'t Fdt<'_>) -> impl Iterator<Item = Range<usize>> + 't {
    let is_private = |name| {
        [PLIC, APLIC, IMSIC, CORE_LOCAL]
            .iter()
            .any(|names| names.contains(&name))
    };
    tree.all_nodes()
        .filter(move |node| {
            node.compatible()
                .is_some_and(|own| own.all().any(is_private))
        })
        .flat_map(regions)
}

/// The kernel's command line.
pub fn boot_arguments<'a>(tree: &Fdt<'a>) -> &'a str {
    let chosen = tree.find_node("/chosen");
    chosen.and_then(|node| text(node, "bootargs")).unwrap_or("")
}

/// The harts that become the cores: the first of the device tree, and always the boot hart.
struct Harts {
    count: usize,
    ids: [usize; MAX_CORES],
    /// The handle by which a controller names each of them.
    handles: [usize; MAX_CORES],
    frequency: u64,
    has_hypervisor: bool,
    has_sstc: bool,
}

impl Harts {
    fn read(tree: &Fdt<'_>, boot_hart: usize) -> Option<Self> {
        let cpus = tree.find_node("/cpus")?;
        let mut harts = Self {
            count: 0,
            ids: [0; _],
            handles: [0; _],
            frequency: number(cpus, "timebase-frequency")? as u64,
            has_hypervisor: true,
            has_sstc: true,
        };
        let usable = cpus.children().filter(|&cpu| {
            text(cpu, "device_type") == Some("cpu") && text(cpu, "status") != Some("disabled")
        });
        for cpu in usable {
            let id = number(cpu, "reg")?;
            let place_is_taken = id != boot_hart && !harts.ids[..harts.count].contains(&boot_hart);
            if harts.count + usize::from(place_is_taken) >= MAX_CORES {
                continue;
            }
            harts.ids[harts.count] = id;
            harts.handles[harts.count] = cpu.children().find_map(|node| number(node, "phandle"))?;
            harts.count += 1;
            let mut extensions = text(cpu, "riscv,isa")?.split('_');
            harts.has_hypervisor &= extensions.next()?.contains('h');
            harts.has_sstc &= extensions.any(|name| name == "sstc");
        }
        harts.ids[..harts.count]
            .contains(&boot_hart)
            .then_some(harts)
    }

    /// Each core's place among a controller's outputs, if it has one to each supervisor mode.
    fn outputs(&self, controller: FdtNode<'_, '_>) -> Option<[usize; MAX_CORES]> {
        let (cells, _) = controller
            .property("interrupts-extended")?
            .value
            .as_chunks();
        let mut places = [0; MAX_CORES];
        for (place, &handle) in places.iter_mut().zip(&self.handles[..self.count]) {
            *place = cells
                .as_chunks()
                .0
                .iter()
                .position(|output: &[[u8; 4]; 2]| {
                    output.map(|cell| u32::from_be_bytes(cell) as usize)
                        == [handle, SUPERVISOR_EXTERNAL_INTERRUPT]
                })?;
        }
        Some(places)
    }
}

fn find_aia(tree: &Fdt<'_>, harts: &Harts) -> Option<(Controller, usize)> {
    let (files, positions) =
        compatible(tree, IMSIC).find_map(|node| Some((node, harts.outputs(node)?)))?;
    let domain = compatible(tree, APLIC)
        .find(|&node| number(node, "msi-parent") == number(files, "phandle"))?;
    let aia = Aia {
        aplic: Aplic(registers(domain)?),
        imsic: Imsic {
            registers: registers(files)?,
            identities: number(files, "riscv,num-ids")?,
            guest_bits: number(files, "riscv,guest-index-bits").unwrap_or(0),
            positions,
        },
    };
    Some((
        Controller::Aia(aia),
        highest_source(domain, "riscv,num-sources")?,
    ))
}

fn find_plic(tree: &Fdt<'_>, harts: &Harts) -> Option<(Controller, usize)> {
    let node = tree.find_compatible(PLIC)?;
    let plic = Plic {
        registers: registers(node)?,
        contexts: harts.outputs(node)?,
    };
    Some((Controller::Plic(plic), highest_source(node, "riscv,ndev")?))
}

/// Some versions of QEMU count source 0 and some do not. Both mean 95, and so does seL4.
fn highest_source(controller: FdtNode<'_, '_>, count: &str) -> Option<usize> {
    number(controller, count).map(|count| count - usize::from(count.is_multiple_of(32)))
}

fn compatible<'t, 'a>(
    tree: &'t Fdt<'a>,
    names: &'static [&str],
) -> impl Iterator<Item = FdtNode<'t, 'a>> {
    tree.all_nodes().filter(move |node| {
        let own = node.compatible();
        own.is_some_and(|own| own.all().any(|name| names.contains(&name)))
    })
}

fn number(node: FdtNode<'_, '_>, property: &str) -> Option<usize> {
    node.property(property)?.as_usize()
}

fn text<'a>(node: FdtNode<'_, 'a>, property: &str) -> Option<&'a str> {
    node.property(property)?.as_str()
}

fn regions<'a>(node: FdtNode<'_, 'a>) -> impl Iterator<Item = Range<usize>> + 'a {
    node.reg().into_iter().flatten().map(|region| {
        let start = region.starting_address.addr();
        start..start + region.size.unwrap_or(0)
    })
}

#[allow(unsafe_code)]
fn registers(device: FdtNode<'_, '_>) -> Option<Registers> {
    // SAFETY: the firmware's device tree says that a device is there.
    unsafe { Registers::new(regions(device).next()?) }
}
