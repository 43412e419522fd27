//! The assembly that the backends with hardware share.

/// Runs instructions that exist on RISC-V only. Elsewhere the crate merely has to compile. `@NAME`
/// passes the constant that is the number of a CSR.
macro_rules! riscv {
    ($($code:literal),* $(, @$csr:ident)* $(; $name:ident = $value:expr)* $(=> $out:ident)?) => {
        #[cfg(target_arch = "riscv64")]
        // SAFETY: each use touches only this thread's own interrupt registers, and the handler that
        // they may let in preserves every register.
        unsafe {
            core::arch::asm!($($code,)* $($csr = const $csr,)* $($name = in(reg) $value,)* $($out = out(reg) $out,)? options(nostack));
        }
        #[cfg(not(target_arch = "riscv64"))]
        {
            $(let _ = $csr;)*
            $(let _ = $value;)*
            $($out = 0;)?
        }
    };
}

pub(super) use riscv;

/// Defines the handler `$name`. It counts the interrupt and clears the bit `$was_enabled` of `$status`, so
/// that `$return` leaves interrupts masked: a storm of doorbells costs one interrupt until the thread has
/// claimed. `$scratch` points at the receiver's `HandlerState`.
macro_rules! handler {
    ($name:literal, $scratch:expr, $status:expr, $was_enabled:expr, $return:expr) => {
        #[cfg(target_arch = "riscv64")]
        core::arch::global_asm!(
            concat!(".pushsection .text.", $name, ", \"ax\""),
            ".balign 4",
            concat!(".globl ", $name),
            concat!($name, ":"),
            "csrrw t0, {scratch}, t0",
            "sd t1, 0(t0)",
            "ld t1, 8(t0)",
            "addi t1, t1, 1",
            "sd t1, 8(t0)",
            "li t1, {was_enabled}",
            "csrc {status}, t1",
            "ld t1, 0(t0)",
            "csrrw t0, {scratch}, t0",
            ".4byte {end}",
            ".popsection",
            scratch = const $scratch,
            status = const $status,
            was_enabled = const $was_enabled,
            end = const $return,
        );
        #[cfg(not(target_arch = "riscv64"))]
        const _: (u16, u16, usize, u32) = ($scratch, $status, $was_enabled, $return);
    };
}
pub(super) use handler;
