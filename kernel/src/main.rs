//! The kernel's executable. The entry point is in the library.
#![cfg_attr(target_os = "none", no_std, no_main)]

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
    rel4_kernel::report_panic(info)
}

#[cfg(not(target_os = "none"))]
fn main() -> std::process::ExitCode {
    eprintln!("rel4-kernel runs on bare metal: build it for riscv64gc-unknown-none-elf");
    std::process::ExitCode::FAILURE
}
