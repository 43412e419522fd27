//! Async syscalls and IPC for C programs. `include/rel4.h` is the interface, and `cargo rel4 c-library`
//! builds this crate as `librel4.a`.
//!
//! A program takes an entry from a ring, prepares it, submits it, and later reads its completion. The
//! library has no heap, no global state and no thread: a ring keeps everything in frames that it
//! retypes from the caller's untyped memory, and works only inside the caller's calls.
//!
//! The Rust items are no interface of their own. A Cargo package links them into a binary of C code
//! with `use rel4_c as _`.
#![no_std]

// From the bottom up: each imports only from those before it.
mod error;

mod config;

mod kernel;

mod space;

mod bytes;

mod entry;

mod syscalls;

mod operations;

mod broker;

mod channel;

mod ring;

mod api;

#[cfg(target_os = "none")]
mod language;
