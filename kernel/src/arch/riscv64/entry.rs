//! The ways into and out of the kernel: the firmware's jump, the trap vector, the return to a thread.
#![allow(unsafe_code)]

use super::context::Context;
use super::csr;
use super::paging::{Entries, KERNEL_ADDRESS, WINDOW};
use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use rel4_sys::MAX_CORES;
use rel4_sys::hardware::csr::SV39;

const STACK_BITS: usize = 16;

static BOOT_ROOT: Entries = Entries::kernel_root(true);
static ARRIVALS: AtomicUsize = AtomicUsize::new(0);

// Every hart starts here, takes a stack in order of arrival, and calls
// `rel4_start(hart, device tree, arrival, top of the stack)`.
global_asm!(
    ".globl rel4_kernel_window",
    ".set rel4_kernel_window, {window}",
    ".globl rel4_kernel_address",
    ".set rel4_kernel_address, {address}",
    ".pushsection .bss.stacks, \"aw\", @nobits",
    ".balign 4096",
    "rel4_kernel_stacks: .space {stacks} << {stack_bits}",
    ".popsection",
    ".pushsection .text.entry, \"ax\"",
    ".option push",
    ".option arch, +a",
    ".globl rel4_kernel_entry",
    "rel4_kernel_entry:",
    "    csrci sstatus, 2",
    "    csrw sscratch, zero",
    "    lla t0, {boot_root}",
    "    srli t0, t0, 12",
    "    li t1, {sv39}",
    "    or t0, t0, t1",
    "    csrw satp, t0",
    "    sfence.vma",
    "    lla t0, 1f",
    "    li t1, {window}",
    "    add t0, t0, t1",
    "    jr t0",
    "1:  lla t0, rel4_kernel_trap",
    "    csrw stvec, t0",
    "    lla t0, {arrivals}",
    "    li t1, 1",
    "    amoadd.d.aqrl a2, t1, (t0)",
    "    addi t0, a2, 1",
    "    slli t0, t0, {stack_bits}",
    "    lla sp, rel4_kernel_stacks",
    "    add sp, sp, t0",
    "    mv a3, sp",
    "    tail rel4_start",
    ".option pop",

    // While a thread runs, sscratch points at its context. In the kernel it is zero.
    ".balign 4",
    ".type rel4_kernel_trap, @function",
    "rel4_kernel_trap:",
    "    csrrw t6, sscratch, t6",
    "    beqz t6, 2f",
    "    .irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
    "    sd x\\n, 8 * \\n(t6)",
    "    .endr",
    "    csrrw t0, sscratch, zero",
    "    sd t0, 8 * 31(t6)",
    "    csrr t0, sepc",
    "    sd t0, 0(t6)",
    "    ld a0, {core}(t6)",
    "    ld sp, 0(a0)",
    "    csrr a1, scause",
    "    j rel4_handle_trap",
    "2:  csrw sscratch, zero",
    "    tail {kernel_trap}",
    ".size rel4_kernel_trap, . - rel4_kernel_trap",
    ".popsection",
    window = const WINDOW.cast_signed(),
    address = const KERNEL_ADDRESS,
    stacks = const MAX_CORES,
    stack_bits = const STACK_BITS,
    sv39 = const SV39.cast_signed(),
    boot_root = sym BOOT_ROOT,
    arrivals = sym ARRIVALS,
    core = const offset_of!(Context, core),
    kernel_trap = sym trap_in_kernel,
);

extern "C" fn trap_in_kernel() -> ! {
    let (cause, pc, value) = (csr::SCAUSE.read(), csr::SEPC.read(), csr::STVAL.read());
    panic!("exception {cause} in the kernel at pc {pc:#x}, value {value:#x}");
}

/// Runs the thread that has these registers, and abandons the kernel's stack. The thread's next trap
/// calls `rel4_handle_trap(core, cause)`.
///
/// # Safety
/// The first word of `core` holds the top of this core's stack, the core does not hold the kernel
/// lock, and nobody else touches the context before this core is back.
#[inline(always)]
pub unsafe fn resume<T>(context: &Context, core: &'static T) -> ! {
    context
        .core
        .set(core::ptr::from_ref(core).expose_provenance());
    // SAFETY: the caller vouches for the stack and the context, and `sc` stores the value that is
    // there already. `sret` leaves supervisor mode, or enters a confined VS-mode.
    unsafe {
        asm!(
            "ld t0, 0(t6)",
            // Ends any reservation, or the thread's `sc` could succeed on another thread's `lr`.
            "sc.d zero, t0, (t6)",
            "csrw sepc, t0",
            "csrw sscratch, t6",
            ".irp n, 1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            "ld x\\n, 8 * \\n(t6)",
            ".endr",
            "sret",
            in("t6") context,
            options(noreturn, nostack),
        )
    }
}

/// Makes this hart fetch the code that was stored before.
pub fn sync_instructions() {
    // SAFETY: a fence changes no state.
    unsafe { asm!("fence.i", options(nostack)) };
}

/// The physical memory of the kernel, in whole pages. It starts with the entry point.
pub fn kernel_memory() -> Range<usize> {
    unsafe extern "C" {
        static rel4_kernel_start: u8;
        static rel4_kernel_end: u8;
    }
    (&raw const rel4_kernel_start).addr() - WINDOW..(&raw const rel4_kernel_end).addr() - WINDOW
}
