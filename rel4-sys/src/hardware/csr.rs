//! RISC-V's control and status registers: their numbers, and bits in them.

/// The supervisor's status.
pub const SSTATUS: u16 = 0x100;
/// The enabled interrupts.
pub const SIE: u16 = 0x104;
/// The trap handler's address.
pub const STVEC: u16 = 0x105;
/// The counters that U-mode may read.
pub const SCOUNTEREN: u16 = 0x106;
/// The features that U-mode may use.
pub const SENVCFG: u16 = 0x10a;
/// A word for the trap handler.
pub const SSCRATCH: u16 = 0x140;
/// Where the last trap happened.
pub const SEPC: u16 = 0x141;
/// Its cause.
pub const SCAUSE: u16 = 0x142;
/// Its address or instruction.
pub const STVAL: u16 = 0x143;
/// The pending interrupts.
pub const SIP: u16 = 0x144;
/// The time of the next timer interrupt.
pub const STIMECMP: u16 = 0x14d;
/// Chooses a register of the [interrupt file](super::imsic).
pub const SISELECT: u16 = 0x150;
/// The chosen register.
pub const SIREG: u16 = 0x151;
/// The file's first pending identity. A write claims it.
pub const STOPEI: u16 = 0x15c;
/// The page table.
pub const SATP: u16 = 0x180;
/// A guest's second-stage page table.
pub const HGATP: u16 = 0x680;

/// `sie` and `sip`: the timer.
pub const TIMER_INTERRUPT: usize = 1 << 5;
/// `sie` and `sip`: the interrupt controller.
pub const EXTERNAL_INTERRUPT: usize = 1 << 9;
/// `satp`: three levels of page tables.
pub const SV39: usize = 8 << 60;
