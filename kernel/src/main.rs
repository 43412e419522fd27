//! A RISC-V microkernel with seL4's ABI, syscall rings and user interrupts.
//!
//! | Module | Job |
//! |---|---|
//! | `object` | Kernel objects and the structures that link them. Knows no hardware |
//! | `machine` | Registers, devices and the trap vector. Knows no policy |
//! | `kernel` | What happens on an entry: syscalls, IPC, scheduling, interrupts, the ring worker |
//! | `invoke` | The one decoder of object invocations, for traps and rings alike |
//! | `boot` | From the firmware's jump to the root task |
//!
//! One lock guards all state, and interrupts are off inside the kernel. Work that user space can
//! make long keeps its progress in the objects, and at a preemption point gives up so that the
//! request runs again. There is no heap. A panic is a kernel bug, never an answer to bad input.
#![cfg_attr(target_os = "none", no_std, no_main)]
// The host builds only the modules that it can test, without their callers.
#![cfg_attr(test, allow(dead_code))]

#[cfg(any(test, target_os = "none"))]
mod boot;
#[cfg(target_os = "none")]
mod invoke;
#[cfg(target_os = "none")]
mod kernel;
#[cfg(target_os = "none")]
mod machine;
#[cfg(any(test, target_os = "none"))]
mod object;

/// Lets the host tool refuse a kernel that does not match the SDK.
#[cfg(target_os = "none")]
#[allow(unsafe_code)]
mod version {
    core::arch::global_asm!(
        ".globl rel4_abi_version",
        ".set rel4_abi_version, {}",
        const rel4_sys::extension::EXTENSION_VERSION,
    );
}

#[cfg(target_os = "none")]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    machine::power::fail(format_args!("{info}"))
}

#[cfg(not(target_os = "none"))]
fn main() -> std::process::ExitCode {
    eprintln!("rel4-kernel runs on bare metal: build it for riscv64gc-unknown-none-elf");
    std::process::ExitCode::FAILURE
}
