//! Control and status registers.
//!
//! A wrong write here breaks the kernel, so these stay private to `arch`. Its modules write only
//! values that keep the kernel's window mapped, its trap vector in place and its interrupts off.
#![allow(unsafe_code)]

use core::arch::asm;
use rel4_sys::hardware::{csr as numbers, uintc};

pub use numbers::{EXTERNAL_INTERRUPT, TIMER_INTERRUPT};

/// The register with this number.
pub struct Csr<const NUMBER: u16>;

impl<const NUMBER: u16> Csr<NUMBER> {
    #[inline(always)]
    pub fn read(self) -> usize {
        let value;
        // SAFETY: reading has no effect on memory.
        unsafe { asm!("csrr {}, {}", out(reg) value, const NUMBER, options(nostack)) };
        value
    }

    #[inline(always)]
    pub fn write(self, value: usize) {
        // SAFETY: the instruction touches no memory. Callers are in `arch`, and their values keep
        // the kernel mapped and its interrupts off.
        unsafe { asm!("csrw {}, {}", const NUMBER, in(reg) value, options(nostack)) };
    }

    #[inline(always)]
    pub fn swap(self, value: usize) -> usize {
        let old;
        // SAFETY: the instruction touches no memory. Callers are in `arch`, and their values keep
        // the kernel mapped and its interrupts off.
        unsafe {
            asm!("csrrw {}, {}, {}", out(reg) old, const NUMBER, in(reg) value, options(nostack))
        };
        old
    }

    #[inline(always)]
    pub fn set(self, bits: usize) {
        // SAFETY: the instruction touches no memory. Callers are in `arch`, and their values keep
        // the kernel mapped and its interrupts off.
        unsafe { asm!("csrs {}, {}", const NUMBER, in(reg) bits, options(nostack)) };
    }

    /// Clears these bits, and returns the register as it was.
    #[inline(always)]
    pub fn clear(self, bits: usize) -> usize {
        let old;
        // SAFETY: the instruction touches no memory. Callers are in `arch`, and their values keep
        // the kernel mapped and its interrupts off.
        unsafe {
            asm!("csrrc {}, {}, {}", out(reg) old, const NUMBER, in(reg) bits, options(nostack))
        };
        old
    }
}

macro_rules! registers {
    ($($name:ident = $number:expr,)*) => { $(pub const $name: Csr<{ $number }> = Csr;)* };
}

registers! {
    USTATUS = uintc::USTATUS,
    UIE = uintc::UIE,
    UTVEC = uintc::UTVEC,
    USCRATCH = uintc::USCRATCH,
    UEPC = 0x041,
    UCAUSE = 0x042,
    UTVAL = 0x043,
    UIP = uintc::UIP,
    SSTATUS = numbers::SSTATUS,
    SEDELEG = 0x102,
    SIDELEG = 0x103,
    SIE = numbers::SIE,
    SCOUNTEREN = numbers::SCOUNTEREN,
    SENVCFG = numbers::SENVCFG,
    SSTATEEN0 = 0x10c,
    SEPC = numbers::SEPC,
    SCAUSE = numbers::SCAUSE,
    STVAL = numbers::STVAL,
    SIP = numbers::SIP,
    STIMECMP = numbers::STIMECMP,
    SISELECT = numbers::SISELECT,
    SIREG = numbers::SIREG,
    STOPEI = numbers::STOPEI,
    SATP = numbers::SATP,
    SUIST = 0x1b0,
    SUIRS = 0x1b1,
    SUICFG = 0x1b2,
    VSSTATUS = 0x200,
    VSIE = 0x204,
    VSTVEC = 0x205,
    VSSCRATCH = 0x240,
    VSEPC = 0x241,
    VSCAUSE = 0x242,
    VSTVAL = 0x243,
    VSTIMECMP = 0x24d,
    VSISELECT = 0x250,
    VSIREG = 0x251,
    VSTOPEI = 0x25c,
    VSATP = 0x280,
    HSTATUS = 0x600,
    HEDELEG = 0x602,
    HIDELEG = 0x603,
    HIE = 0x604,
    HTIMEDELTA = 0x605,
    HCOUNTEREN = 0x606,
    HGEIE = 0x607,
    HVICTL = 0x609,
    HENVCFG = 0x60a,
    HSTATEEN0 = 0x60c,
    HIP = 0x644,
    HVIP = 0x645,
    HGATP = numbers::HGATP,
    TIME = 0xc01,
    HGEIP = 0xe12,
}

/// `sstatus`: the trap came from supervisor mode.
pub const STATUS_SPP: usize = 1 << 8;
/// `sstatus`: the state of the FPU. With both bits set, it is dirty.
pub const STATUS_FS: usize = 3 << 13;
/// `sstatus`: the FPU is on and unchanged.
pub const STATUS_FS_CLEAN: usize = 2 << 13;

/// `sie` and `sip`: an interrupt from another core, through the firmware.
pub const SOFTWARE_INTERRUPT: usize = 1 << 1;
/// `hie` and `hip`: a watched guest file.
pub const GUEST_FILE_INTERRUPT: usize = 1 << 12;

/// `scounteren` and `hcounteren`: `cycle`, `time` and `instret`.
pub const USER_COUNTERS: usize = 0b111;
