//! 64-bit RISC-V with Sv39, under SBI firmware.

pub mod context;
pub mod device_tree;
pub mod paging;
pub mod trap;
pub mod uintc_format;

// These touch the hardware, so host tests leave them out.
#[cfg(not(test))]
mod aplic;
#[cfg(not(test))]
pub mod console;
#[cfg(not(test))]
mod controller;
#[cfg(not(test))]
pub mod cpu;
#[cfg(not(test))]
mod csr;
#[cfg(not(test))]
pub mod entry;
#[cfg(not(test))]
pub mod fpu;
#[cfg(not(test))]
mod guest;
#[cfg(not(test))]
mod imsic;
#[cfg(not(test))]
pub mod interrupts;
#[cfg(not(test))]
mod mmio;
#[cfg(not(test))]
pub mod mmu;
#[cfg(not(test))]
pub mod platform;
#[cfg(not(test))]
mod plic;
#[cfg(not(test))]
pub mod power;
#[cfg(not(test))]
mod probe;
#[cfg(not(test))]
pub mod setup;
#[cfg(not(test))]
pub mod uintc;
#[cfg(not(test))]
pub mod uintr;
