//! The two kinds of interrupt controller.

use super::aplic::{Aplic, Target};
use super::imsic::{Imsic, KERNEL_FILE};
use super::plic::Plic;
use crate::arch::{Line, MAX_SOURCE};

/// In a kernel file this identity comes from another core, and source `n` is `n` above it.
pub const IPI_IDENTITY: usize = 1;

pub enum Controller {
    Plic(Plic),
    Aia(Aia),
}

/// The advanced interrupt architecture.
pub struct Aia {
    pub(super) aplic: Aplic,
    pub(super) imsic: Imsic,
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
}

impl Aia {
    /// The identity in its core's kernel file that stands for a source.
    pub fn kernel_target(&self, line: Line) -> Target {
        self.target(line.core, KERNEL_FILE, line.source + IPI_IDENTITY)
    }

    pub fn target(&self, core: usize, file: u8, identity: usize) -> Target {
        Target {
            hart: self.imsic.positions[core],
            file,
            identity,
        }
    }
}
