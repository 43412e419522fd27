//! The kernel's scheduler, interrupts and cross-core work, seen from bare threads.
#![no_std]
#![no_main]
#![allow(unsafe_code)]
// Some modules name RISC-V registers, which a check for the host does not know.
#![cfg_attr(not(target_arch = "riscv64"), allow(dead_code))]

extern crate alloc;

mod active_notification;
mod cancellation;
mod edges;
mod empty_reply;
mod fastpath;
#[cfg(target_arch = "riscv64")]
mod foreign;
#[cfg(target_arch = "riscv64")]
mod fpu;
mod halt;
mod hand_over;
mod idle_core;
mod irq;
#[cfg(target_arch = "riscv64")]
mod irq_switch;
mod last_capability;
mod long_work;
mod next_pc;
#[cfg(target_arch = "riscv64")]
mod operations;
mod progress;
#[cfg(target_arch = "riscv64")]
mod remote;
mod revocation;
mod scheduling;
mod shootdown;
mod source;
mod space;
#[cfg(target_arch = "riscv64")]
mod waiter;
mod without_mcs;

use rel4_tests::bare;
