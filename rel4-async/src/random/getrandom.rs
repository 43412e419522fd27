//! The custom backend of each version of the `getrandom` crate.
//!
//! The build script has the linker use this unless the program defines its own. Version 0.2 expects
//! a `u32`, and later ones a `Result<(), Error>` whose error is a nonzero code of 32 bits. Both are one
//! register with 0 for success. Naming that `Error` would take a crate that does not build without a `cfg`.
#![allow(unsafe_code)]

use crate::base::explain;

/// What each version's `Error::UNSUPPORTED` holds.
const UNSUPPORTED_0_2: u32 = ::getrandom::Error::UNSUPPORTED.code().get();
const UNSUPPORTED_0_3: u32 = 1 << 16;

/// # Safety
/// `start` is valid for writes of `length` bytes, which need not be initialised.
unsafe extern "C" fn backend<const FAILURE: u32>(start: *mut u8, length: usize) -> u32 {
    // SAFETY: the caller lends these bytes, and they are initialised before a slice is made of them.
    let bytes = unsafe {
        start.write_bytes(0, length);
        core::slice::from_raw_parts_mut(start, length)
    };
    match super::fill(bytes) {
        Ok(()) => 0,
        Err(error) => {
            explain::warn(format_args!("`getrandom` fails: {error}"));
            FAILURE
        }
    }
}

core::arch::global_asm!(
    ".pushsection .text.rel4_getrandom, \"ax\"",
    ".balign 2",
    ".globl rel4_getrandom_0_2, rel4_getrandom_0_3",
    "rel4_getrandom_0_2: tail {old}",
    "rel4_getrandom_0_3: tail {new}",
    ".popsection",
    old = sym backend::<UNSUPPORTED_0_2>,
    new = sym backend::<UNSUPPORTED_0_3>,
);
