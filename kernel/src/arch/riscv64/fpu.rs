//! The floating-point unit. The kernel's own code never uses it.
#![allow(unsafe_code)]

use super::context::FloatContext;
use super::csr::{self, STATUS_FS, STATUS_FS_CLEAN};
use core::arch::asm;

/// Lets the next thread use the registers as they are.
#[inline]
pub fn enable() {
    csr::SSTATUS.set(STATUS_FS_CLEAN);
}

/// Loads the registers and lets the next thread use them.
pub fn load(context: &FloatContext) {
    enable();
    // SAFETY: this reads the context. No clobber is named, because the kernel keeps nothing in
    // these registers, and the compiler would otherwise restore the callee-saved ones.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "fld f\\n, 8 * \\n({registers})",
            ".endr",
            "fscsr {status}",
            registers = in(reg) &context.registers,
            status = in(reg) context.status.get(),
            options(nostack),
        );
    }
    csr::SSTATUS.clear(STATUS_FS & !STATUS_FS_CLEAN);
}

/// Turns the unit off, having saved the registers if the thread changed them.
#[inline]
pub fn disable(context: &FloatContext) {
    if csr::SSTATUS.clear(STATUS_FS) & STATUS_FS == STATUS_FS {
        save(context);
    }
}

fn save(context: &FloatContext) {
    enable();
    let status;
    // SAFETY: this writes the context's cells.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "fsd f\\n, 8 * \\n({registers})",
            ".endr",
            "frcsr {status}",
            registers = in(reg) &context.registers,
            status = lateout(reg) status,
            options(nostack),
        );
    }
    context.status.set(status);
    csr::SSTATUS.clear(STATUS_FS);
}
