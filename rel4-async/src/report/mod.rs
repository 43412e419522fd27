//! What a process prints when a thread panics, faults or runs out of time.
#![allow(unsafe_code)]

mod dump;
pub mod registry;
pub mod stall;

pub use dump::Dump;

/// The badge of the signal that tells a monitor that time is up.
pub const TIME_UP: usize = 2;
/// The badge of a thread whose fault only stops it. Every other fault's badge points at its thread.
pub const IGNORED_FAULT: usize = 1;
