//! Control registers that a hart may lack, or that its firmware may have closed. The device tree
//! tells neither.
#![allow(unsafe_code)]

use super::csr::Csr;
use core::arch::asm;

/// Writes the register and returns what it then holds, or `None` if the access is illegal.
///
/// Only for a hart that has not run a thread yet: a failure overwrites the registers that describe
/// the last trap, and the mode that `sret` returns to.
pub fn try_write<const NUMBER: u16>(_: Csr<NUMBER>, value: usize) -> Option<usize> {
    let (held, is_legal): (usize, usize);
    // SAFETY: the write is one that `Csr::write` allows. Interrupts are off in the kernel, so the
    // only trap is the illegal instruction, which the firmware passes on to `stvec`. It changes no
    // general register and no memory, leaves interrupts off, and lands on the label, which is aligned
    // as `stvec` requires. Both paths put the kernel's vector back there.
    unsafe {
        asm!(
            "lla {vector}, 2f",
            "csrrw {vector}, stvec, {vector}",
            "csrw {number}, {value}",
            "csrr {value}, {number}",
            "li {is_legal}, 1",
            ".balign 4",
            "2: csrw stvec, {vector}",
            number = const NUMBER,
            vector = out(reg) _,
            value = inout(reg) value => held,
            is_legal = inout(reg) 0usize => is_legal,
            options(nostack),
        );
    }
    (is_legal != 0).then_some(held)
}
