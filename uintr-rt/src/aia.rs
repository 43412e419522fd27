//! A guest interrupt file, as its thread sees it from VS-mode.
//!
//! QEMU updates a file's interrupt line without a lock, so under a race the line can be low with
//! an identity pending, or high with none, and a handler can be skipped. Hence the rules here: claim
//! until zero, lower the line after an empty wake-up, and never count on the handler having run.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SSTATUS_SIE: usize = 1 << 1;
const SIE_TIMER: usize = 1 << 5;
const SIE_EXTERNAL: usize = 1 << 9;

const EIDELIVERY: usize = 0x70;
const EITHRESHOLD: usize = 0x72;
const EIE0: usize = 0xc0;
/// The pending and enable bits of the identities from 64 up, which are not vectors.
const EIP2: usize = 0x82;
const EIE2: usize = 0xc2;

/// Runs instructions that exist on RISC-V only. Elsewhere the crate merely has to compile.
macro_rules! riscv {
    ($($code:literal),* $(; $name:ident = $value:expr)* $(=> $out:ident)?) => {
        #[cfg(target_arch = "riscv64")]
        // SAFETY: each use touches only this thread's own virtual supervisor registers, and the
        // handler that they may let in preserves every register.
        unsafe {
            core::arch::asm!($($code,)* $($name = in(reg) $value,)* $($out = out(reg) $out,)? options(nostack));
        }
        #[cfg(not(target_arch = "riscv64"))]
        {
            $(let _ = $value;)*
            $($out = 0;)?
        }
    };
}

/// The memory that the handler shares with its thread. `sscratch` points at it.
#[derive(Default)]
#[repr(C)]
pub struct HandlerState {
    saved_register: AtomicUsize,
    interrupts: AtomicUsize,
}

impl HandlerState {
    /// How often the handler has run.
    #[inline]
    pub fn interrupts(&self) -> usize {
        self.interrupts.load(Relaxed)
    }
}

// The handler counts the interrupt and clears SPIE, so that `sret` leaves interrupts masked: a
// storm of doorbells costs one interrupt until the thread has claimed.
#[cfg(target_arch = "riscv64")]
core::arch::global_asm!(
    ".pushsection .text.uintr_handler, \"ax\"",
    ".balign 4",
    ".globl uintr_handler",
    "uintr_handler:",
    "csrrw t0, sscratch, t0",
    "sd t1, 0(t0)",
    "ld t1, 8(t0)",
    "addi t1, t1, 1",
    "sd t1, 8(t0)",
    "li t1, 1 << 5",
    "csrc sstatus, t1",
    "ld t1, 0(t0)",
    "csrrw t0, sscratch, t0",
    "sret",
    ".popsection",
);

/// Installs the handler, and enables every vector.
///
/// # Safety
/// `state` stays where it is for as long as this thread runs with interrupts unmasked.
pub unsafe fn enable(state: &HandlerState) {
    let handler: usize;
    riscv!("la {handler}, uintr_handler" => handler);
    riscv!("csrw stvec, {handler}", "csrw sscratch, {state}"; handler = handler; state = state);
    write_file(EIDELIVERY, 1);
    write_file(EITHRESHOLD, 0);
    write_file(EIE0, !1);
    riscv!("csrw sie, {bits}"; bits = SIE_EXTERNAL);
    unmask();
}

fn write_file(register: usize, value: usize) {
    // `siselect` and `sireg`.
    riscv!("csrw 0x150, {register}", "csrw 0x151, {value}"; register = register; value = value);
}

#[inline]
pub fn mask() {
    riscv!("csrc sstatus, {bit}"; bit = SSTATUS_SIE);
}

#[inline]
pub fn unmask() {
    riscv!("csrs sstatus, {bit}"; bit = SSTATUS_SIE);
}

/// Takes every pending vector.
#[inline]
pub fn claim() -> usize {
    let mut vectors = 0;
    // A sender that rings without pause must not keep this loop going: stop at the first repeat.
    // The line is then high, or the claim before the next sleep finds what is left.
    loop {
        let top: usize;
        // `stopei`.
        riscv!("csrrw {top}, 0x15c, zero" => top);
        let bit = 1usize.wrapping_shl((top >> 16) as u32);
        if top == 0 || vectors & bit != 0 {
            break;
        }
        vectors |= bit;
    }
    // What the sender wrote before ringing is read only after the claim.
    riscv!("fence io, rw");
    vectors
}

/// Claims after a wake-up, and lowers a line that is stuck high.
#[inline]
pub fn claim_after_wake() -> usize {
    match claim() {
        0 => {
            // QEMU 7.2 updates the line at any write.
            write_file(EITHRESHOLD, 0);
            if is_line_high() {
                lower_line();
            }
            claim()
        }
        vectors => vectors,
    }
}

#[inline]
fn is_line_high() -> bool {
    let pending: usize;
    riscv!("csrr {pending}, sip" => pending);
    pending & SIE_EXTERNAL != 0
}

/// Makes a spare identity pending and clears it again. QEMU 10 lowers a line only if it remembers
/// having raised it. Left high, the line would end every sleep at once.
#[cold]
fn lower_line() {
    write_file(EIE2, 1);
    write_file(EIP2, 1);
    write_file(EIP2, 0);
    write_file(EIE2, 0);
}

/// Sets `stimecmp`.
pub fn set_deadline(ticks: u64) {
    riscv!("csrw 0x14d, {ticks}"; ticks = ticks);
}

/// Waits, masked, for a vector, and for the deadline if `timed`.
#[inline]
pub fn wait(timed: bool) {
    if timed {
        riscv!("csrs sie, {bit}", "wfi", "csrc sie, {bit}"; bit = SIE_TIMER);
    } else {
        riscv!("wfi");
    }
}
