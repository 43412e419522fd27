//! Models of the SDK's event loop, syscall queue and channels. A lost wake-up shows as a deadlock.
//!
//! They run the crate as it ships, and supply only what lies outside it: the kernel and the clock
//! (`kernel`, `worker`), and the memory that the broker would map for a channel (`link`).
//!
//! `./x test --loom`

#![cfg(rel4_loom)]

mod kernel;
mod link;
mod oneshot;
mod support;
mod worker;

mod calls;
mod dropped_calls;
mod lone_peer;
mod parking;
mod syscalls;
mod uintc;
mod wakes;
