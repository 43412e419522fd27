//! The hart that runs this code: its timer and its pending interrupts.

use super::csr::{
    self, EXTERNAL_INTERRUPT, GUEST_FILE_INTERRUPT, SOFTWARE_INTERRUPT, TIMER_INTERRUPT,
};
use super::platform;
use crate::arch::Pending;
use rel4_sys::hardware::uintc::USER_INTERRUPT;

pub use super::entry::sync_instructions;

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

/// Steps of [`now`] in a second.
pub fn frequency() -> u64 {
    platform::get().frequency
}

#[inline]
pub fn pending() -> Pending {
    let bits = csr::SIP.read();
    Pending {
        timer: bits & TIMER_INTERRUPT != 0,
        controller: bits & (SOFTWARE_INTERRUPT | EXTERNAL_INTERRUPT) != 0,
        file: platform::get().guest_files != 0 && csr::HIP.read() & GUEST_FILE_INTERRUPT != 0,
    }
}

/// Stops the hart until an interrupt is pending. The interrupt is not taken.
#[allow(unsafe_code)]
#[inline]
pub fn wait_for_interrupt() {
    // SAFETY: `wfi` changes no state.
    unsafe { core::arch::asm!("wfi", options(nostack)) };
}

/// Like [`wait_for_interrupt`], but only for what the controller sends, which can be claimed without
/// the kernel lock.
pub fn wait_for_controller() {
    let has_guests = platform::get().guest_files != 0;
    let guest_interrupts = has_guests.then(|| csr::HIE.swap(0));
    // A pending interrupt of the loaded thread would end the wait too.
    let enabled = csr::SIE.clear(TIMER_INTERRUPT | USER_INTERRUPT);
    wait_for_interrupt();
    csr::SIE.set(enabled);
    if let Some(enabled) = guest_interrupts {
        csr::HIE.write(enabled);
    }
}
