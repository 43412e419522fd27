//! The kernel's scheduler, interrupts and cross-core work, seen from bare threads.
#![no_std]
#![no_main]
#![allow(unsafe_code)]
// Two modules name RISC-V registers, which a check for the host does not know.
#![cfg_attr(not(target_arch = "riscv64"), allow(dead_code))]

extern crate alloc;

mod bare;
mod cancellation;
mod fastpath;
#[cfg(target_arch = "riscv64")]
mod fpu;
mod halt;
mod hand_over;
mod irq;
mod long_work;
mod progress;
#[cfg(target_arch = "riscv64")]
mod remote;
mod scheduling;
mod shootdown;
