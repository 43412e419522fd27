//! Putting a hart's control registers in a known state.

use super::cpu::set_timer;
use super::csr::{self, EXTERNAL_INTERRUPT, SOFTWARE_INTERRUPT, TIMER_INTERRUPT};
use super::guest::WIDTH_64;
use super::probe::try_write;
use super::{console, entry, mmu, platform, power, uintc};

/// `hstatus`: VS-mode's use of `satp` traps.
const TRAP_TRANSLATION: usize = 1 << 20;
/// `hideleg`: the timer and external interrupts of VS-mode.
const DELEGATED: usize = 0x440;
/// `henvcfg`: VS-mode has `stimecmp`.
const OWN_TIMER: usize = 1 << 63;
/// `hstateen0`: VS-mode has `senvcfg`, `siselect` and `sireg`, the rest of the AIA, and its file.
/// `sstateen0` stays closed: VS-mode has no copy of it, and would write the one for all threads.
const GUEST_STATE: usize = 1 << 62 | 1 << 60 | 1 << 59 | 1 << 58;

/// Has the firmware send another hart to the kernel's entry point.
pub fn start(hart: usize) {
    if let Some(error) = sbi_rt::hart_start(hart, entry::kernel_memory().start, 0).err() {
        power::fail(format_args!("cannot start hart {hart}: {error:?}"));
    }
}

/// Prepares this hart to run threads as core `core`.
pub fn init(core: usize) {
    let platform = platform::get();
    mmu::load_host(None);
    mmu::fence_host();
    // Their values at reset are unspecified. Older harts have neither, and then nothing is to close.
    try_write(csr::SENVCFG, 0);
    try_write(csr::SSTATEEN0, 0);
    csr::SCOUNTEREN.write(csr::USER_COUNTERS);
    set_timer(u64::MAX);
    platform.controller.init_core(core);
    if platform.guest_files != 0 {
        init_guest_mode(core);
    }
    platform.uintc.into_iter().for_each(uintc::init_core);
    // After the last `try_write`, whose trap changes it.
    csr::SSTATUS.write(csr::SSTATUS.read() & STATUS_WIDTH);
    csr::SIE.write(SOFTWARE_INTERRUPT | TIMER_INTERRUPT | EXTERNAL_INTERRUPT);
    entry::sync_instructions();
}

/// `sstatus`: the width of user mode, the one field that start-up keeps.
const STATUS_WIDTH: usize = 3 << 32;

/// How many guest files this hart can serve. It has the hypervisor extension.
pub(super) fn probe_guest_files(has_state_enables: bool) -> usize {
    if !open_guest_state(has_state_enables) {
        console::report(format_args!(
            "no guest interrupt files: VS-mode cannot be given their registers; see mstateen0"
        ));
        return 0;
    }
    csr::HGEIE.write(usize::MAX);
    let files = csr::HGEIE.swap(0).count_ones() as usize;
    if mmu::init_guest_root(0) { files } else { 0 }
}

/// Lets VS-mode use the registers of user interrupts. False if the firmware has closed any.
fn open_guest_state(has_state_enables: bool) -> bool {
    let is_open = match try_write(csr::HSTATEEN0, GUEST_STATE) {
        Some(held) => held & GUEST_STATE == GUEST_STATE,
        None => !has_state_enables,
    };
    is_open && try_write(csr::HENVCFG, OWN_TIMER).is_some()
}

fn init_guest_mode(core: usize) {
    let is_ready = open_guest_state(false) && mmu::init_guest_root(core);
    assert!(is_ready, "the harts differ");
    csr::HSTATUS.write(WIDTH_64 | TRAP_TRANSLATION);
    csr::HEDELEG.write(0);
    csr::HIDELEG.write(DELEGATED);
    csr::HVICTL.write(0);
    csr::HVIP.write(0);
    csr::HCOUNTEREN.write(csr::USER_COUNTERS);
    csr::HTIMEDELTA.write(0);
    csr::VSTIMECMP.write(usize::MAX);
    csr::HGEIE.write(0);
    csr::HIE.write(csr::GUEST_FILE_INTERRUPT);
}
