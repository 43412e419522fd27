//! The contents of test files, which the guest writes and the host checks.

use alloc::vec::Vec;
use core::ops::Range;

/// These bytes of the endless stream that `seed` stands for. No two blocks of it are alike, and none is zeros.
pub fn pattern(seed: u64, bytes: Range<u64>) -> Vec<u8> {
    let mut all = Vec::with_capacity((bytes.end - bytes.start) as usize + 16);
    for word in bytes.start / 8..bytes.end.div_ceil(8) {
        all.extend_from_slice(
            &(word + 1 + (seed << 32))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .to_le_bytes(),
        );
    }
    all.drain(..(bytes.start % 8) as usize);
    all.truncate((bytes.end - bytes.start) as usize);
    all
}

/// A version of a file that is replaced as a whole: its number, and up to 40 KB that depend on that.
#[allow(dead_code, reason = "only the tests of power cuts use it")]
pub fn version(number: u64) -> Vec<u8> {
    [
        &number.to_le_bytes(),
        &pattern(number, 0..number * 7919 % 40_000)[..],
    ]
    .concat()
}
