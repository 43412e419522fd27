//! The registers of an AIA interrupt file, by their numbers in [`SISELECT`](super::csr::SISELECT).

/// `eidelivery`: 1 lets the file interrupt its hart.
pub const DELIVERY: usize = 0x70;
/// `eithreshold`: 0 lets every identity through.
pub const THRESHOLD: usize = 0x72;
/// Where the identity is in [`STOPEI`](super::csr::STOPEI).
pub const IDENTITY_SHIFT: usize = 16;

/// The `eip` register with the pending bits of the 64 identities from `64 * word`.
pub const fn pending(word: usize) -> usize {
    // RV64 has only the even ones.
    0x80 + 2 * word
}

/// The `eie` register with the enable bits of the 64 identities from `64 * word`.
pub const fn enabled(word: usize) -> usize {
    0xc0 + 2 * word
}
