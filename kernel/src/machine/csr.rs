//! Control and status registers.
//!
//! A wrong write here breaks the kernel, so these stay private to `machine`, whose functions are
//! each safe for any argument.
#![allow(unsafe_code)]

use core::arch::asm;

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
        // SAFETY: see the module's documentation.
        unsafe { asm!("csrw {}, {}", const NUMBER, in(reg) value, options(nostack)) };
    }

    #[inline(always)]
    pub fn swap(self, value: usize) -> usize {
        let old;
        // SAFETY: see the module's documentation.
        unsafe {
            asm!("csrrw {}, {}, {}", out(reg) old, const NUMBER, in(reg) value, options(nostack))
        };
        old
    }

    #[inline(always)]
    pub fn set(self, bits: usize) {
        // SAFETY: see the module's documentation.
        unsafe { asm!("csrs {}, {}", const NUMBER, in(reg) bits, options(nostack)) };
    }

    /// Clears these bits, and returns the register as it was.
    #[inline(always)]
    pub fn clear(self, bits: usize) -> usize {
        let old;
        // SAFETY: see the module's documentation.
        unsafe {
            asm!("csrrc {}, {}, {}", out(reg) old, const NUMBER, in(reg) bits, options(nostack))
        };
        old
    }
}

macro_rules! registers {
    ($($name:ident = $number:literal,)*) => { $(pub const $name: Csr<$number> = Csr;)* };
}

registers! {
    SSTATUS = 0x100,
    SIE = 0x104,
    SCOUNTEREN = 0x106,
    SENVCFG = 0x10a,
    SEPC = 0x141,
    SCAUSE = 0x142,
    STVAL = 0x143,
    SIP = 0x144,
    STIMECMP = 0x14d,
    SISELECT = 0x150,
    SIREG = 0x151,
    STOPEI = 0x15c,
    SATP = 0x180,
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
    HIP = 0x644,
    HVIP = 0x645,
    HGATP = 0x680,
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
/// `sie` and `sip`: the timer.
pub const TIMER_INTERRUPT: usize = 1 << 5;
/// `sie` and `sip`: the interrupt controller.
pub const EXTERNAL_INTERRUPT: usize = 1 << 9;
/// `hie` and `hip`: a watched guest file.
pub const GUEST_FILE_INTERRUPT: usize = 1 << 12;

/// `scounteren` and `hcounteren`: `cycle`, `time` and `instret`.
pub const USER_COUNTERS: usize = 0b111;
