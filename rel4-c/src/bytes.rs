//! Copying between the program's memory and a channel's, which the peer may change at any time.
#![allow(unsafe_code)]

use rel4_sys::extension::ring::Word;

const WORD: usize = size_of::<usize>();

/// Memory that the program has lent to an entry.
#[derive(Clone, Copy)]
struct Lent {
    start: *mut u8,
    length: usize,
}

/// Bytes to send.
#[derive(Clone, Copy)]
pub struct Source(Lent);

/// Room for received bytes.
#[derive(Clone, Copy)]
pub struct Target(Lent);

impl Source {
    /// # Safety
    /// The bytes can be read while the result is in use.
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        let start = start.cast_mut();
        Self(Lent { start, length })
    }

    pub fn length(self) -> usize {
        self.0.length
    }

    /// Copies the bytes to the start of `shared`, and pads the last word with zeroes.
    pub fn copy_to(self, shared: &[Word]) {
        let Lent { start, length } = self.0;
        let (whole, rest) = shared[..length.div_ceil(WORD)].split_at(length / WORD);
        let words = start.cast::<usize>();
        // SAFETY: each read lies in the first `length` bytes, for which the caller of `new` vouches.
        unsafe {
            let all = whole.iter().enumerate();
            // On RISC-V an unaligned word is read byte by byte.
            match words.is_aligned() {
                true => all.for_each(|(index, word)| word.set(words.add(index).read())),
                false => all.for_each(|(index, word)| word.set(words.add(index).read_unaligned())),
            }
            if let [last] = rest {
                let mut bytes = [0; WORD];
                (start.add(size_of_val(whole)))
                    .copy_to_nonoverlapping(bytes.as_mut_ptr(), length % WORD);
                last.set(usize::from_ne_bytes(bytes));
            }
        }
    }
}

impl Target {
    /// # Safety
    /// The bytes can be written while the result is in use.
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self(Lent { start, length })
    }

    /// Copies the first `length` bytes of `shared`, reading each word once. False if they do not fit.
    #[must_use]
    pub fn copy_from(self, shared: &[Word], length: usize) -> bool {
        if length > self.0.length {
            return false;
        }
        let (whole, rest) = shared[..length.div_ceil(WORD)].split_at(length / WORD);
        let (start, words) = (self.0.start, self.0.start.cast::<usize>());
        // SAFETY: each write lies in the first `length` bytes. The caller of `new` vouches for at
        // least that many.
        unsafe {
            let all = whole.iter().map(Word::get).enumerate();
            match words.is_aligned() {
                true => all.for_each(|(index, word)| words.add(index).write(word)),
                false => all.for_each(|(index, word)| words.add(index).write_unaligned(word)),
            }
            if let [last] = rest {
                let bytes = last.get().to_ne_bytes();
                (start.add(size_of_val(whole)))
                    .copy_from_nonoverlapping(bytes.as_ptr(), length % WORD);
            }
        }
        true
    }
}
