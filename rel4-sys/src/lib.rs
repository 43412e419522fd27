//! The binary interface between rel4 programs, their kernel and their host tool.
//!
//! It has seL4's numbers and layouts (15.0.0, non-MCS, RV64, SMP, debug), our [`extension`]s to
//! them, and the shared-memory [`ring`]. Each is defined here once, and imported everywhere else.
#![no_std]

pub mod boot_info;
pub mod bundle;
pub mod error;
pub mod extension;
pub mod fault;
pub mod image;
pub mod label;
pub mod message;
pub mod object;
pub mod report;
pub mod ring;
pub mod syscall;
pub mod syscall_buffer;
pub mod trap;

/// Declares an enum of ABI numbers, with the conversion from a raw word.
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident: $raw:ty { $($(#[$doc:meta])* $variant:ident = $value:expr,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name { $($(#[$doc])* $variant = $value,)* }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The value that has this number, if there is one.
            #[inline]
            pub const fn from_raw(raw: $raw) -> Option<Self> {
                match raw {
                    $($value => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use numbered;

/// The size of the smallest page, as a power of two.
pub const PAGE_BITS: usize = 12;
/// The size of the smallest page.
pub const PAGE_SIZE: usize = 1 << PAGE_BITS;
/// User addresses lie below this.
pub const USER_TOP: usize = 0x3f_ffff_f000;
/// The most cores that the kernel runs on.
pub const MAX_CORES: usize = 8;
