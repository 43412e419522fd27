//! The hart that runs this code: its set-up, its timer and its pending interrupts.

use super::csr::{
    self, EXTERNAL_INTERRUPT, GUEST_FILE_INTERRUPT, SOFTWARE_INTERRUPT, TIMER_INTERRUPT,
};
use super::{entry, guest, mmu, platform};

/// Prepares this hart to run threads as core `core`.
pub fn init(core: usize) {
    let platform = platform::get();
    mmu::load_host(None);
    mmu::fence_host();
    csr::SSTATUS.write(csr::SSTATUS.read() & STATUS_WIDTH);
    csr::SCOUNTEREN.write(csr::USER_COUNTERS);
    set_timer(u64::MAX);
    platform.controller.init_core(core);
    if platform.guest_files != 0 {
        guest::init(core);
    }
    csr::SIE.write(SOFTWARE_INTERRUPT | TIMER_INTERRUPT | EXTERNAL_INTERRUPT);
    entry::sync_instructions();
}

/// `sstatus`: the width of user mode, the one field that start-up keeps.
const STATUS_WIDTH: usize = 3 << 32;

#[inline]
pub fn now() -> u64 {
    csr::TIME.read() as u64
}

/// Asks for a timer interrupt, in place of any asked for before.
pub fn set_timer(deadline: u64) {
    if platform::get().has_sstc {
        csr::STIMECMP.write(deadline as usize);
    } else {
        sbi_rt::set_timer(deadline);
    }
}

/// The address or instruction that the last exception was about.
pub fn trap_value() -> usize {
    csr::STVAL.read()
}

/// The interrupts that wait for the kernel.
#[derive(Clone, Copy)]
pub struct Pending(usize);

impl Pending {
    pub fn read() -> Self {
        let mut bits =
            csr::SIP.read() & (SOFTWARE_INTERRUPT | TIMER_INTERRUPT | EXTERNAL_INTERRUPT);
        if platform::get().guest_files != 0 {
            bits |= csr::HIP.read() & GUEST_FILE_INTERRUPT;
        }
        Self(bits)
    }

    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn timer(self) -> bool {
        self.0 & TIMER_INTERRUPT != 0
    }

    pub fn guest_file(self) -> bool {
        self.0 & GUEST_FILE_INTERRUPT != 0
    }

    /// Whether a device or another core is asking.
    pub fn controller(self) -> bool {
        self.0 & (SOFTWARE_INTERRUPT | EXTERNAL_INTERRUPT) != 0
    }
}

/// Stops the hart until an interrupt is pending. The interrupt is not taken.
#[allow(unsafe_code)]
#[inline]
pub fn wait_for_interrupt() {
    // SAFETY: `wfi` changes no state.
    unsafe { core::arch::asm!("wfi", options(nostack)) };
}

/// Like [`wait_for_interrupt`], but deaf to what only the holder of the kernel lock can silence.
pub fn wait_for_controller() {
    let has_guests = platform::get().guest_files != 0;
    let guest_interrupts = has_guests.then(|| csr::HIE.swap(0));
    csr::SIE.clear(TIMER_INTERRUPT);
    wait_for_interrupt();
    csr::SIE.set(TIMER_INTERRUPT);
    if let Some(enabled) = guest_interrupts {
        csr::HIE.write(enabled);
    }
}
