//! The executor on host threads, with a clock that the tests move.

#![cfg(not(rel4_loom))]

mod allocation;
mod ecosystem;
mod lifetime;
mod order;
mod support;
mod threads;
mod timers;
