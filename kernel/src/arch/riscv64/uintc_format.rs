//! The words that a UINTC and its harts read: sender tables, and the registers that point at them.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use rel4_sys::{PAGE_BITS, PAGE_SIZE};

/// The most receivers of a controller.
pub const MAX_RECEIVERS: usize = 512;
/// The bytes of one receiver's registers.
pub const RECEIVER_BYTES: usize = 32;

/// `suirs` and `suist`: the register is in use.
const ENABLED: usize = 1 << 63;
const VALID: u64 = 1;
const RECEIVER_SHIFT: u32 = 48;

/// The entries of a sender table, of which the hardware takes whole pages. Zeroes signal nothing.
#[repr(C, align(4096))]
pub struct SenderEntries([AtomicU64; PAGE_SIZE / size_of::<u64>()]);

impl SenderEntries {
    pub fn set(&self, index: usize, receiver: u16, vector: u16) {
        let entry = u64::from(receiver) << RECEIVER_SHIFT | u64::from(vector) << 16 | VALID;
        self.0[index].store(entry, Relaxed);
    }

    /// The receiver that the entry signals, if it is valid.
    pub fn receiver(&self, index: usize) -> Option<u16> {
        let entry = self.0[index].load(Relaxed);
        (entry & VALID != 0).then_some((entry >> RECEIVER_SHIFT) as u16)
    }

    pub fn clear(&self, index: usize) {
        self.0[index].store(0, Relaxed);
    }

    #[cfg(test)]
    pub fn word(&self, index: usize) -> u64 {
        self.0[index].load(Relaxed)
    }
}

impl Default for SenderEntries {
    fn default() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }
}

/// `suist`, for the [`SenderEntries`] at this physical address.
pub fn table_register(entries: usize) -> usize {
    const ONE_PAGE: usize = 1 << 44;
    ENABLED | ONE_PAGE | entries >> PAGE_BITS
}

/// `suirs`.
pub fn receiver_register(receiver: u16) -> usize {
    ENABLED | usize::from(receiver)
}

/// A receiver's configuration register. It has 64 vectors, and interrupts `hart` if there is one.
pub fn configuration(hart: Option<u16>) -> u64 {
    const ACTIVE: u64 = 1;
    const WIDE: u64 = 1 << 1;
    hart.map_or(WIDE, |hart| u64::from(hart) << 16 | WIDE | ACTIVE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_registers_have_the_specified_fields() {
        assert_eq!(table_register(0x8123_4000), 0x8000_1000_0008_1234);
        assert_eq!(receiver_register(511), 0x8000_0000_0000_01ff);
        assert_eq!(
            [None, Some(0), Some(7)].map(configuration),
            [2, 3, 0x7_0003]
        );
    }

    #[test]
    fn an_entry_has_the_specified_fields() {
        let entries = SenderEntries::default();
        entries.set(255, 511, 30);
        assert_eq!(entries.word(255), 0x01ff_0000_001e_0001);
        assert_eq!(
            [254, 255].map(|index| entries.receiver(index)),
            [None, Some(511)]
        );
        entries.clear(255);
        assert_eq!(entries.word(255), 0);
    }
}
