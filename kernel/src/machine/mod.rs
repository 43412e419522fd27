//! The hardware: registers, devices and the trap vector.

mod aplic;
pub mod console;
pub mod controller;
mod csr;
pub mod entry;
pub mod fpu;
pub mod guest;
pub mod hart;
mod imsic;
mod mmio;
pub mod mmu;
pub mod platform;
mod plic;
pub mod power;
