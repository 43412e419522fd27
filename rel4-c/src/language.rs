//! What Rust demands of a program that has no Rust `main`.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};

/// A bug in this library is a fault, which the thread's handler gets.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only traps, and does so again if the thread is resumed.
    unsafe { core::arch::asm!("2: unimp", "j 2b", options(noreturn, nomem, nostack)) }
}

/// Nothing here allocates. But in a workspace with the SDK, Cargo builds `serde` with `alloc`.
struct NoHeap;

// SAFETY: an allocator may refuse every request.
unsafe impl GlobalAlloc for NoHeap {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static HEAP: NoHeap = NoHeap;
