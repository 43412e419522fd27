//! Signals' numbers, sets and structures.

use super::structs::structs;
use linux_raw_sys::general::{SIGKILL, SIGSTOP};

/// The highest signal. The lowest is 1.
pub const MAX_SIGNAL: u32 = 64;
/// Signals from here up are queued, and do not merge.
pub const FIRST_REAL_TIME: u32 = 32;
pub const DEFAULT_HANDLER: usize = 0;
pub const IGNORE_HANDLER: usize = 1;
/// Neither blocked nor handled.
pub const UNBLOCKABLE: u64 = signal_bit(SIGKILL) | signal_bit(SIGSTOP);

/// The set that has only this signal.
pub const fn signal_bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

structs! {
    pub struct SigAction {
        handler: usize,
        flags: u64,
        mask: u64,
    }

    pub struct SigStack {
        address: usize,
        flags: u32,
        padding: u32,
        size: usize,
    }

    /// The part of a `siginfo_t` that is in use. The meaning of `fields` depends on the signal and the code.
    pub struct SigInfo {
        signal: u32,
        errno: i32,
        code: i32,
        padding: u32,
        fields: [u64; 4],
    }
}

impl SigInfo {
    /// The size of a whole `siginfo_t`.
    pub const BYTES: usize = 128;

    /// A whole `siginfo_t`.
    #[inline]
    pub fn padded(self) -> [u64; Self::BYTES / 8] {
        let (mut all, used) = ([0; _], zerocopy::transmute!(self));
        *all.first_chunk_mut::<6>().expect("it is a part") = used;
        all
    }

    /// Its first fields are `first`, which is an address or a pair of numbers, and `value`.
    pub fn new(signal: u32, code: i32, first: u64, value: u64) -> Self {
        let mut fields = [0; _];
        (fields[0], fields[1]) = (first, value);
        Self {
            signal,
            code,
            fields,
            ..Self::default()
        }
    }

    /// One that names a process and its user, or a timer and its overruns.
    pub fn with_pair(signal: u32, code: i32, (low, high): (u32, u32), value: u64) -> Self {
        Self::new(signal, code, u64::from(low) | u64::from(high) << 32, value)
    }

    pub fn from_kernel(signal: u32) -> Self {
        Self::new(signal, linux_raw_sys::general::SI_KERNEL as i32, 0, 0)
    }

    pub fn pair(&self) -> (u32, u32) {
        (self.fields[0] as u32, (self.fields[0] >> 32) as u32)
    }
}
