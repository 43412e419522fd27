//! A microkernel with seL4's ABI, syscall buffers and user interrupts.
//!
//! The `mod` lines below list the layers from the bottom up, and each imports only from those before
//! it. `docs/architecture.md` says what each is for.
//!
//! One lock guards all state, and cores share it for mappings and for IPC within a core.
//! Interrupts are off inside the kernel. Work that user space can
//! make long keeps its progress in the objects, and at a preemption point gives up so that the
//! request runs again. There is no heap. A panic is a kernel bug, never an answer to bad input.
#![cfg_attr(target_os = "none", no_std, no_main)]
// Host tests build the logic without the trap vector and boot, which are its callers.
#![cfg_attr(test, allow(dead_code, unused_imports))]

#[cfg(any(test, target_os = "none"))]
mod bits;

#[cfg(any(test, target_os = "none"))]
mod abi;

#[cfg(any(test, target_os = "none"))]
mod options;

#[cfg(any(test, target_os = "none"))]
mod arch;

#[cfg(any(test, target_os = "none"))]
mod object;

#[cfg(any(test, target_os = "none"))]
mod smp;

#[cfg(any(test, target_os = "none"))]
mod trace;

#[cfg(any(test, target_os = "none"))]
mod uintc;

#[cfg(any(test, target_os = "none"))]
mod uintr;

#[cfg(any(test, target_os = "none"))]
mod vspace;

#[cfg(any(test, target_os = "none"))]
mod scheduler;

#[cfg(any(test, target_os = "none"))]
mod ipc;

#[cfg(any(test, target_os = "none"))]
mod irq;

#[cfg(any(test, target_os = "none"))]
mod threads;

#[cfg(any(test, target_os = "none"))]
mod reply_object;

#[cfg(any(test, target_os = "none"))]
mod cspace;

#[cfg(any(test, target_os = "none"))]
mod kernel;

#[cfg(any(test, target_os = "none"))]
mod invoke;

#[cfg(any(test, target_os = "none"))]
mod buffer;

#[cfg(any(test, target_os = "none"))]
mod syscall;

#[cfg(any(test, target_os = "none"))]
mod dispatch;

#[cfg(target_os = "none")]
mod trap;

#[cfg(any(test, target_os = "none"))]
mod boot;

#[cfg(test)]
mod tests;

#[cfg(target_os = "none")]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    arch::power::fail(format_args!("{info}"))
}

#[cfg(not(target_os = "none"))]
fn main() -> std::process::ExitCode {
    eprintln!("rel4-kernel runs on bare metal: build it for riscv64gc-unknown-none-elf");
    std::process::ExitCode::FAILURE
}
