//! Resource limits.

use crate::abi::*;

/// The most descriptors that any process may have.
pub const MAX_DESCRIPTORS: u64 = 1 << 16;
/// Each needs an address space, and so does a program that is being loaded.
pub const MAX_PROCESSES: usize = 448;
/// In all processes.
pub const MAX_THREADS: usize = 2048;
const MAX_QUEUED_SIGNALS: u64 = 1024;

#[derive(Clone)]
pub struct Limits(pub [Limit; RLIM_NLIMITS as usize]);

impl Default for Limits {
    fn default() -> Self {
        Self(core::array::from_fn(|resource| {
            let (current, maximum) = match resource as u32 {
                RLIMIT_STACK => (8 << 20, u64::MAX),
                RLIMIT_CORE => (0, u64::MAX),
                RLIMIT_NOFILE => (1024, MAX_DESCRIPTORS),
                RLIMIT_NPROC => (MAX_THREADS as u64 / 2, MAX_THREADS as u64),
                RLIMIT_SIGPENDING => (MAX_QUEUED_SIGNALS, MAX_QUEUED_SIGNALS),
                RLIMIT_NICE | RLIMIT_RTPRIO => (0, 0),
                _ => (u64::MAX, u64::MAX),
            };
            Limit { current, maximum }
        }))
    }
}
