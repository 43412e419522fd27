//! The C client's process. All its code is `c/client.c`, which the build script links in.
#![cfg_attr(target_os = "none", no_std)]
#![no_main]

/// Rust demands one, though nothing here can panic.
#[cfg(target_os = "none")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
