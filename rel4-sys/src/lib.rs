//! The binary interface between rel4 programs, their kernel and their host tool. Each number and
//! layout is defined here once, and imported everywhere else.
//!
//! | Module | What it defines |
//! |---|---|
//! | [`sel4`] | seL4's ABI. Its modules are also at this crate's root |
//! | [`extension`] | What our kernel adds to that |
//! | `protocol` | What processes agree on: channels, the broker's messages, a child's start. It is a feature |
//! | [`tool`] | The formats that the host tool writes and reads |
//! | [`hardware`] | The registers that more than one crate uses |
//! | [`trap`] | The stubs that enter the kernel |
#![no_std]

pub mod extension;
pub mod hardware;
#[cfg(feature = "protocol")]
pub mod protocol;
pub mod sel4;
pub mod tool;
pub mod trap;

pub use sel4::{boot_info, error, fault, label, mcs, message, object, syscall};

// The earlier paths.
#[doc(hidden)]
pub use extension::{ring, syscall_buffer};
#[doc(hidden)]
pub use tool::{bundle, image, report};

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
