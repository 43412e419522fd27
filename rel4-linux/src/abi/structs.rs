//! The structures that syscalls read and write.

use super::{EINVAL, Result, ensure};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Declares structures that can be copied to and from a program.
macro_rules! structs {
    ($($(#[$meta:meta])* pub struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }
    )*};
}
pub(crate) use structs;

/// Anything that a syscall copies whole.
pub trait Plain: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable> Plain for T {}

structs! {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Timespec {
        seconds: i64,
        nanos: i64,
    }

    pub struct Timeval {
        seconds: i64,
        micros: i64,
    }

    pub struct IoVec {
        address: usize,
        length: usize,
    }

    pub struct Limit {
        current: u64,
        maximum: u64,
    }

    pub struct Usage {
        user_time: Timeval,
        system_time: Timeval,
        most_resident_kib: u64,
        counts: [u64; 13],
    }
}

impl Timespec {
    pub fn from_nanos(nanos: u64) -> Self {
        Self {
            seconds: (nanos / NANOS_PER_SECOND) as i64,
            nanos: (nanos % NANOS_PER_SECOND) as i64,
        }
    }

    /// It saturates, centuries from now.
    pub fn to_nanos(self) -> Result<u64> {
        let is_valid = self.seconds >= 0 && (self.nanos as u64) < NANOS_PER_SECOND;
        ensure(is_valid, EINVAL)?;
        let whole = (self.seconds as u64).saturating_mul(NANOS_PER_SECOND);
        Ok(whole.saturating_add(self.nanos as u64).min(i64::MAX as u64))
    }
}

impl Timeval {
    pub fn from_nanos(nanos: u64) -> Self {
        let Timespec { seconds, nanos } = Timespec::from_nanos(nanos);
        let micros = nanos / 1000;
        Self { seconds, micros }
    }

    pub fn to_nanos(self) -> Result<u64> {
        let (seconds, nanos) = (self.seconds, self.micros.saturating_mul(1000));
        Timespec { seconds, nanos }.to_nanos()
    }
}

/// A thread's name, without the zero bytes after it.
pub fn name_in(bytes: &[u8; 16]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// A device's number, as `stat` gives it.
pub const fn device_number(major: u32, minor: u32) -> u64 {
    (minor & 0xff) as u64 | (major as u64) << 8 | ((minor & !0xff) as u64) << 12
}

/// The major and the minor number.
pub const fn device_parts(device: u64) -> (u32, u32) {
    let minor = device & 0xff | device >> 12 & 0xfff00;
    ((device >> 8 & 0xfff) as u32, minor as u32)
}
