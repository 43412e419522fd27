//! The advanced platform-level interrupt controller, which turns wires into messages.

use super::mmio::Registers;
use crate::arch::Line;

const DOMAIN: usize = 0;
const DOMAIN_ENABLED_WITH_MESSAGES: u32 = 1 << 8 | 1 << 2;
const SOURCE_MODES: usize = 0;
const SET_PENDING: usize = 0x1cdc;
const WIRES: usize = 0x1d00;
const ENABLE: usize = 0x1edc;
const DISABLE: usize = 0x1fdc;
const TARGETS: usize = 0x3000;

const INACTIVE: u32 = 0;
const RISING_EDGE: u32 = 4;
const HIGH_LEVEL: u32 = 6;

/// Where a source's messages go.
#[derive(Clone, Copy)]
pub struct Target {
    pub hart: usize,
    pub file: u8,
    pub identity: usize,
}

/// The supervisor-level domain.
pub struct Aplic(pub Registers);

impl Aplic {
    pub fn init(&self, sources: usize) {
        (1..=sources).for_each(|source| self.reset(source));
        self.0.write(DOMAIN, DOMAIN_ENABLED_WITH_MESSAGES);
    }

    /// Sends the source to `target` once it is unmasked, and at once if it is a level and asserted.
    pub fn connect(&self, line: Line, target: Target) {
        let Line { source, edge, .. } = line;
        self.disconnect(line);
        let mode = if edge { RISING_EDGE } else { HIGH_LEVEL };
        // Writing the mode again would count a wire that is still high as an edge.
        if self.0.read::<u32>(SOURCE_MODES + 4 * source) != mode {
            self.0.write(SOURCE_MODES + 4 * source, mode);
        }
        let word = target.hart << 18 | usize::from(target.file) << 12 | target.identity;
        self.0.write(TARGETS + 4 * source, word as u32);
        if !edge {
            self.repeat_if_asserted(source);
        }
    }

    /// Masks the source. An edge stays pending. A level is reset, which is the only way to make QEMU
    /// forget an assertion that has ended.
    pub fn disconnect(&self, line: Line) {
        if line.edge {
            self.mask(line.source);
        } else {
            self.reset(line.source);
        }
    }

    /// Masks the source, and forgets its mode and whatever is pending.
    pub fn reset(&self, source: usize) {
        self.0.write(SOURCE_MODES + 4 * source, INACTIVE);
    }

    pub fn unmask(&self, source: usize) {
        self.0.write(ENABLE, source as u32);
    }

    #[inline]
    pub fn mask(&self, source: usize) {
        self.0.write(DISABLE, source as u32);
    }

    /// A level sends one message for each assertion, however long that lasts.
    pub fn repeat_if_asserted(&self, source: usize) {
        if self.0.read::<u32>(WIRES + 4 * (source / 32)) >> (source % 32) & 1 != 0 {
            self.0.write(SET_PENDING, source as u32);
        }
    }
}
