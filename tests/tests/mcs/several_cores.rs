//! The kernel with MCS on several cores. The clock is the host's, so only results and counts are asserted.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

extern crate alloc;

mod broken_chains;
mod cores;
mod flood;
mod passive;
#[path = "../kernel/progress.rs"]
#[allow(dead_code)]
mod progress;
mod support;

use rel4_tests::bare;
