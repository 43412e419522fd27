//! Device interrupts and interrupts between cores, on either kind of controller.

use super::aplic::{Aplic, Target};
use super::imsic::{Imsic, KERNEL_FILE};
use super::plic::Plic;
use super::{csr, mmio, platform};
use crate::object::thread::GuestFile;

/// The highest source that the kernel serves.
pub const MAX_SOURCE: usize = 127;
/// In a kernel file this identity comes from another core, and source `n` is `n` above it.
const IPI_IDENTITY: usize = 1;

pub enum Controller {
    Plic(Plic),
    Aia(Aia),
}

/// The advanced interrupt architecture.
pub struct Aia {
    pub(super) aplic: Aplic,
    pub(super) imsic: Imsic,
}

/// An interrupt source, and the core that takes it into the kernel.
#[derive(Clone, Copy)]
pub struct Line {
    pub source: usize,
    pub edge: bool,
    pub core: usize,
}

impl Controller {
    /// The highest source that this controller could deliver.
    pub(super) fn max_source(&self) -> usize {
        match self {
            Self::Plic(_) => MAX_SOURCE,
            Self::Aia(aia) => MAX_SOURCE.min(aia.imsic.identities - IPI_IDENTITY),
        }
    }

    pub(super) fn init(&self, sources: usize, cores: usize) {
        match self {
            Self::Plic(plic) => {
                for core in 0..cores {
                    (1..=sources).for_each(|source| plic.enable(source, core, false));
                }
            }
            Self::Aia(aia) => aia.aplic.init(sources),
        }
    }

    pub(super) fn init_core(&self, core: usize) {
        match self {
            Self::Plic(plic) => plic.init_core(core),
            Self::Aia(aia) => aia.imsic.init_core(),
        }
    }

    /// Makes a core enter the kernel, or leave its `wfi`.
    pub fn interrupt(&self, core: usize) {
        match self {
            Self::Plic(_) => {
                mmio::fence();
                let hart = platform::get().hart_ids()[core];
                sbi_rt::send_ipi(sbi_rt::HartMask::from_mask_base(1, hart));
            }
            Self::Aia(aia) => aia.imsic.ring(core, KERNEL_FILE, IPI_IDENTITY),
        }
    }

    /// Silences what other cores and devices ask of this one, and returns a bit for each source
    /// among them. Needs no lock.
    pub fn claim_all(&self, core: usize) -> u128 {
        let mut sources = 0;
        let mut note = |source: usize| sources |= 1u128.checked_shl(source as u32).unwrap_or(0);
        match self {
            Self::Plic(plic) => {
                let pending = csr::SIP.clear(csr::SOFTWARE_INTERRUPT);
                if pending & csr::EXTERNAL_INTERRUPT != 0 {
                    core::iter::from_fn(|| plic.claim(core)).for_each(note);
                }
                mmio::fence();
            }
            Self::Aia(aia) => aia
                .imsic
                .claim_all(|identity| note(identity - IPI_IDENTITY)),
        }
        // There is no source 0.
        sources & !1
    }

    /// Holds a claimed source back until it is opened again.
    pub fn hold(&self, source: usize) {
        if let Self::Aia(aia) = self {
            mmio::fenced(|| aia.aplic.mask(source));
        }
    }

    /// Lets the source interrupt its core, whether it was closed or held.
    pub fn open(&self, line: Line) {
        mmio::fenced(|| match self {
            Self::Plic(plic) => {
                plic.enable(line.source, line.core, true);
                plic.complete(line.source, line.core);
            }
            Self::Aia(aia) => {
                let target = aia.target(line.core, KERNEL_FILE, line.source + IPI_IDENTITY);
                aia.aplic.connect(line.source, line.edge, target);
            }
        });
    }

    /// Stops the source from going anywhere.
    pub fn close(&self, line: Line) {
        mmio::fenced(|| match self {
            Self::Plic(plic) => plic.enable(line.source, line.core, false),
            Self::Aia(aia) => aia.aplic.disconnect(line.source),
        });
    }
}

impl Aia {
    /// The highest identity of a file.
    pub fn identities(&self) -> usize {
        self.imsic.identities
    }

    /// The physical address of a guest file's page.
    pub fn doorbell(&self, core: usize, file: GuestFile) -> usize {
        self.imsic.doorbell(core, file.get())
    }

    pub fn ring(&self, core: usize, file: GuestFile, vector: usize) {
        self.imsic.ring(core, file.get(), vector);
    }

    /// Sends the source to a guest file of its core, past the kernel.
    pub fn route(&self, line: Line, file: GuestFile, vector: usize) {
        let target = self.target(line.core, file.get(), vector);
        mmio::fenced(|| self.aplic.connect(line.source, line.edge, target));
    }

    /// Sends a routed source again if its wire is still high.
    pub fn repeat(&self, line: Line) {
        if !line.edge {
            mmio::fenced(|| self.aplic.repeat_if_asserted(line.source));
        }
    }

    fn target(&self, core: usize, file: u8, identity: usize) -> Target {
        Target {
            hart: self.imsic.positions[core],
            file,
            identity,
        }
    }
}
