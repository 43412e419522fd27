//! A root task that knows nothing of the SDK, and finds out which labels the kernel has.
//!
//! It invokes label 15 on its own thread, with the word 0. On a single core that is
//! `seL4_TCB_SetTLSBase`, which clears `tp`. With SMP it is `seL4_TCB_SetAffinity`, which does not.
#![no_std]
#![no_main]

core::arch::global_asm!(
    ".globl _start",
    "_start: li tp, 1",
    "li a0, {own_thread}",
    "li a1, 15 << 12 | 1",
    "li a2, 0",
    "li a7, {call}",
    "ecall",
    "la s0, 3f",
    "beqz tp, 1f",
    "la s0, 4f",
    "1: lbu a0, (s0)",
    "beqz a0, 2f",
    "li a7, {put_char}",
    "ecall",
    "addi s0, s0, 1",
    "j 1b",
    "2: li a7, {halt}",
    "ecall",
    r#"3: .asciz "single-core labels\n""#,
    r#"4: .asciz "smp labels\n""#,
    own_thread = const 1,
    call = const -1,
    put_char = const -9,
    halt = const -11,
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
