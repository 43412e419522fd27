//! What the machine has, found once at boot.

use super::aplic::Aplic;
use super::controller::{Aia, Controller};
use super::device_tree::controllers::{self, Description};
use super::device_tree::harts::Harts;
use super::imsic::Imsic;
use super::mmio::Registers;
use super::plic::Plic;
use super::{console, mmu, power, setup, uintc};
use crate::arch::MAX_FILES;
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use fdt::Fdt;
use rel4_sys::MAX_CORES;

pub use super::device_tree::boot_arguments;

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
    /// The UINTC, if threads can use it and have no guest files.
    pub(super) uintc: Option<Registers>,
    pub(super) has_sstc: bool,
    has_asids: bool,
}

/// Unlike a `Once`, it is read with no fence and no check, which the interrupt path cannot afford.
struct Found(UnsafeCell<Platform>);

// SAFETY: a `Platform` is plain numbers. Its one write is in `discover`, whose caller guarantees
// that no read races with it.
#[allow(unsafe_code)]
unsafe impl Sync for Found {}

/// Until `discover` returns, a machine with no core and no device.
static PLATFORM: Found = Found(UnsafeCell::new(Platform {
    cores: 0,
    hart_ids: [0; _],
    frequency: 0,
    controller: Controller::Plic(Plic {
        registers: Registers::NONE,
        contexts: [0; _],
    }),
    sources: 0,
    guest_files: 0,
    uintc: None,
    has_sstc: false,
    has_asids: false,
}));
static IS_FOUND: AtomicBool = AtomicBool::new(false);

#[allow(unsafe_code)]
#[inline]
pub fn get() -> &'static Platform {
    // SAFETY: the static always holds a valid `Platform`. Only `discover` writes it, and its caller
    // guarantees that every call of this function happens after that write.
    unsafe { &*PLATFORM.0.get() }
}

/// What a hart other than the boot hart calls first.
pub fn wait() -> &'static Platform {
    // Pairs with the store in `discover`.
    while !IS_FOUND.load(Acquire) {
        core::hint::spin_loop();
    }
    get()
}

#[inline]
pub fn has_asids() -> bool {
    get().has_asids
}

impl Platform {
    /// The hardware's ID for each core.
    pub fn core_ids(&self) -> &[usize] {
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
///
/// # Safety
/// The tree describes this machine. This runs once, before this hart calls [`get`], and every other
/// hart calls [`wait`] before it does.
#[allow(unsafe_code)]
pub unsafe fn discover(
    tree: &Fdt<'_>,
    boot_hart: usize,
    most_cores: usize,
) -> Result<&'static Platform, &'static str> {
    // These two come first, so that any later failure can be reported.
    // SAFETY: the caller guarantees that the tree describes this machine.
    unsafe {
        console::init(tree);
        power::init(tree);
    }
    let harts = Harts::read(tree, boot_hart, most_cores)?;
    let description = controllers::find(tree, &harts)
        .ok_or("the machine has neither a PLIC nor an APLIC with IMSICs")?;
    // SAFETY: the description is from the same tree.
    let controller = unsafe { controller(&description) }
        .ok_or("the interrupt controller lies above the addresses that the kernel maps")?;
    let sources = description.sources.min(controller.max_source());
    controller.init(sources, harts.cores.len());
    let guest_files = guest_files(&controller, &harts);
    // SAFETY: the caller guarantees that the tree describes this machine.
    let uintc = (guest_files == 0).then(|| unsafe { uintc::probe(tree, &harts) });
    let platform = Platform {
        cores: harts.cores.len(),
        hart_ids: core::array::from_fn(|core| harts.cores.get(core).map_or(0, |hart| hart.id)),
        frequency: harts.frequency,
        guest_files,
        uintc: uintc.flatten(),
        controller,
        sources,
        has_sstc: harts.cores.iter().all(|hart| hart.has_sstc),
        has_asids: mmu::probe_asids(),
    };
    // SAFETY: no reference to the static exists. The caller guarantees that this hart has not called
    // `get` and that the others are in `wait` at most, and nothing above calls it.
    unsafe { PLATFORM.0.get().write(platform) };
    IS_FOUND.store(true, Release);
    Ok(get())
}

/// # Safety
/// The description is of this machine's controller.
#[allow(unsafe_code)]
unsafe fn controller(description: &Description) -> Option<Controller> {
    // SAFETY: the caller guarantees that the PLIC or the APLIC is at these addresses.
    let registers = unsafe { Registers::new(description.registers.clone()) }?;
    let Some(files) = &description.files else {
        return Some(Controller::Plic(Plic {
            registers,
            contexts: description.outputs,
        }));
    };
    Some(Controller::Aia(Aia {
        aplic: Aplic(registers),
        imsic: Imsic {
            // SAFETY: the caller guarantees that the IMSICs are at these addresses.
            registers: unsafe { Registers::new(files.registers.clone()) }?,
            identities: files.identities,
            guest_bits: files.guest_bits,
            positions: description.outputs,
        },
    }))
}

fn guest_files(controller: &Controller, harts: &Harts) -> usize {
    let mut cores = harts.cores.iter();
    let has_state_enables = cores.clone().any(|hart| hart.has_state_enables);
    match controller {
        Controller::Aia(aia) if cores.all(|hart| hart.has_hypervisor && hart.has_sstc) => {
            let pages = (1 << aia.imsic.guest_bits) - 1;
            setup::probe_guest_files(has_state_enables)
                .min(pages)
                .min(MAX_FILES)
        }
        _ => 0,
    }
}
