//! The incoming MSI controller: each hart's interrupt files.

use super::csr;
use super::mmio::{self, Registers};
use rel4_sys::{MAX_CORES, PAGE_SIZE};

const DELIVERY: usize = 0x70;
pub const THRESHOLD: usize = 0x72;
const PENDING: usize = 0x80;
const ENABLED: usize = 0xc0;

/// The file that the kernel takes its own interrupts from. Guest files are numbered after it.
pub const KERNEL_FILE: u8 = 0;

/// The registers of one kind that have a bit for each identity. RV64 has only the even ones.
fn bit_registers(first: usize, identities: usize) -> impl Iterator<Item = usize> {
    (0..=identities / usize::BITS as usize).map(move |index| first + 2 * index)
}

/// Every register of a file.
pub fn state_registers(identities: usize) -> impl Iterator<Item = usize> {
    let bits = bit_registers(ENABLED, identities).chain(bit_registers(PENDING, identities));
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
        for register in bit_registers(ENABLED, self.identities) {
            write(register, usize::MAX);
        }
        write(DELIVERY, 1);
        write(THRESHOLD, 0);
    }

    /// The physical address of a file's page.
    pub fn doorbell(&self, core: usize, file: u8) -> usize {
        self.registers.physical() + self.offset(core, file)
    }

    pub fn ring(&self, core: usize, file: u8, identity: usize) {
        mmio::fence();
        self.registers
            .write(self.offset(core, file), identity as u32);
    }

    /// Claims every identity pending in this hart's kernel file.
    pub fn claim_all(&self, mut each: impl FnMut(usize)) {
        // In QEMU a claim that races with a ring can leave the line high with nothing pending,
        // which rewriting the threshold mends, or low with something pending, so go on until zero.
        if csr::STOPEI.read() == 0 {
            write(THRESHOLD, 0);
        }
        while let identity @ 1.. = csr::STOPEI.swap(0) >> 16 {
            each(identity);
        }
        mmio::fence();
    }

    fn offset(&self, core: usize, file: u8) -> usize {
        ((self.positions[core] << self.guest_bits) + usize::from(file)) * PAGE_SIZE
    }
}
