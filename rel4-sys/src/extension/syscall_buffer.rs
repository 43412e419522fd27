//! The layout of a syscall buffer: a [pair of rings](crate::extension::ring) from a thread to the kernel.

use crate::PAGE_SIZE;
use crate::extension::ring::PairLayout;

/// The least number of entries.
pub const MIN_CAPACITY: usize = 64;
/// The greatest number of entries.
pub const MAX_CAPACITY: usize = 512;

/// The position of each word in a request.
pub mod request {
    /// Returned unchanged in the answer.
    pub const TOKEN: usize = 0;
    /// The invoked capability.
    pub const CPTR: usize = 1;
    /// The message info.
    pub const INFO: usize = 2;
    /// The first of three extra capabilities.
    pub const CAPS: usize = 3;
    /// The first message word.
    pub const WORDS: usize = 6;
    /// The number of words in an entry.
    pub const SIZE: usize = 16;
    /// The most message words.
    pub const MAX_WORDS: usize = SIZE - WORDS;
    /// The most bytes that one console request prints, after the word that counts them.
    pub const MAX_CONSOLE_BYTES: usize = (MAX_WORDS - 1) * size_of::<usize>();
}

/// The position of each word in an answer.
pub mod answer {
    /// The request's token.
    pub const TOKEN: usize = 0;
    /// The message info.
    pub const INFO: usize = 1;
    /// The first message word.
    pub const WORDS: usize = 2;
    /// The number of words in an entry.
    pub const SIZE: usize = 8;
    /// The most message words.
    pub const MAX_WORDS: usize = SIZE - WORDS;
}

/// Where the two rings lie in the buffer's frames.
pub type Layout = PairLayout<{ request::SIZE }, { answer::SIZE }>;

/// The number of frames in a buffer of this capacity.
pub const fn frames(capacity: usize) -> usize {
    Layout::new(capacity).bytes() / PAGE_SIZE
}

/// The most frames in a buffer.
pub const MAX_FRAMES: usize = frames(MAX_CAPACITY);

const _: () = assert!(frames(MIN_CAPACITY) == 4 && MAX_FRAMES == 25);
