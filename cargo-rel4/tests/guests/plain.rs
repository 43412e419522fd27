//! A root task that knows nothing of the SDK: it prints a line and a prompt, then spins.
#![no_std]
#![no_main]

const DEBUG_PUT_CHAR: isize = -9;

core::arch::global_asm!(
    ".globl _start",
    "_start: la s0, 3f",
    "1: lbu a0, (s0)",
    "2: beqz a0, 2b",
    "li a7, {put_char}",
    "ecall",
    "addi s0, s0, 1",
    "j 1b",
    r#"3: .asciz "a plain root task\nprompt> ""#,
    put_char = const DEBUG_PUT_CHAR,
);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
