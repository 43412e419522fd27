//! The kernel's scheduler, interrupts and cross-core work, seen from bare threads.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod bare;
mod cancellation;
mod fastpath;
mod fpu;
mod halt;
mod hand_over;
mod irq;
mod long_work;
mod progress;
mod remote;
mod scheduling;
mod shootdown;
