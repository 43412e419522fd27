//! The incoming MSI controller: each hart's interrupt files.

use super::csr;
use super::mmio::{self, Registers};
use rel4_sys::hardware::imsic::{DELIVERY, IDENTITY_SHIFT, THRESHOLD, enabled, pending};
use rel4_sys::{MAX_CORES, PAGE_SIZE};

/// The file that the kernel takes its own interrupts from. Guest files are numbered after it.
pub const KERNEL_FILE: u8 = 0;

/// The registers of one kind that have a bit for each identity.
fn bit_registers(kind: fn(usize) -> usize, identities: usize) -> impl Iterator<Item = usize> {
    (0..=identities / usize::BITS as usize).map(kind)
}

/// Every register of a file.
pub fn state_registers(identities: usize) -> impl Iterator<Item = usize> {
    let bits = bit_registers(enabled, identities).chain(bit_registers(pending, identities));
    [DELIVERY, THRESHOLD].into_iter().chain(bits)
}

fn write(register: usize, value: usize) {
    csr::SISELECT.write(register);
    csr::SIREG.write(value);
}

/// The supervisor-level files of all harts.
pub struct Imsic {
    pub registers: Registers,
    /// The highest identity.
    pub identities: usize,
    /// Each hart has `1 << guest_bits` pages.
    pub guest_bits: usize,
    /// Each core's position among the harts.
    pub positions: [usize; MAX_CORES],
}

impl Imsic {
    pub fn init_core(&self) {
        for register in bit_registers(enabled, self.identities) {
            write(register, usize::MAX);
        }
        write(DELIVERY, 1);
        write(THRESHOLD, 0);
    }

    /// The physical address of a file's page.
    pub fn doorbell(&self, core: usize, file: u8) -> usize {
        self.registers.physical() + self.offset(core, file)
    }

    pub fn signal(&self, core: usize, file: u8, identity: usize) {
        mmio::fence();
        self.registers
            .write(self.offset(core, file), identity as u32);
    }

    /// In QEMU a claim that races with a message can leave the line of this hart's kernel file high
    /// with nothing pending. Rewriting the threshold lowers it.
    #[inline]
    pub fn lower_stuck_line(&self) {
        if csr::STOPEI.read() == 0 {
            write(THRESHOLD, 0);
        }
    }

    /// Takes the first identity that is pending in this hart's kernel file.
    #[inline]
    pub fn claim(&self) -> Option<usize> {
        Some(csr::STOPEI.swap(0) >> IDENTITY_SHIFT).filter(|&identity| identity != 0)
    }

    fn offset(&self, core: usize, file: u8) -> usize {
        ((self.positions[core] << self.guest_bits) + usize::from(file)) * PAGE_SIZE
    }
}
