//! Copying many bytes. The compiler's `memcpy` moves one word in each turn of its loop, which takes
//! twice the instructions.
#![allow(unsafe_code)]

use alloc::vec::Vec;
use core::ptr;

const WORD: usize = size_of::<usize>();
/// The words that one turn of a loop moves.
const RUN: usize = 16;

/// Like [`ptr::copy_nonoverlapping`].
///
/// # Safety
/// The same as for that function.
#[inline]
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise is the same for both.
    unsafe {
        if length < 2 * RUN * WORD {
            ptr::copy_nonoverlapping(from, to, length);
        } else {
            copy_long(from, to, length);
        }
    }
}

/// Like [`copy`], and faster if both addresses and the length are multiples of a word.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn copy_often_aligned(from: *const u8, to: *mut u8, length: usize) {
    // SAFETY: the caller's promise is the same. Each word is aligned, and within the first `length` bytes.
    unsafe {
        if !(from.addr() | to.addr() | length).is_multiple_of(WORD) {
            return copy(from, to, length);
        }
        let (from, to, words) = (from.cast::<usize>(), to.cast::<usize>(), length / WORD);
        // Volatile, or the compiler calls its `memcpy`.
        let copy_word = |index: usize| to.add(index).write_volatile(from.add(index).read());
        for run in 0..words / RUN {
            (0..RUN).for_each(|word| copy_word(run * RUN + word));
        }
        (words / RUN * RUN..words).for_each(copy_word);
    }
}

/// # Safety
/// As for [`copy`], and `length` is at least four words.
#[inline(never)]
unsafe fn copy_long(from: *const u8, to: *mut u8, length: usize) {
    const { assert!(cfg!(target_endian = "little")) };
    let head = WORD + to.addr().wrapping_neg() % WORD;
    let runs = (length - head - WORD) / (RUN * WORD);
    let done = head + runs * RUN * WORD;
    // SAFETY: each write is within `head..done` of the target, or in one of the two ends. Each read of
    // a word is aligned, and less than a word away from `head..done` of the source. The ends are at
    // least a word long, so those reads are within the source too.
    unsafe {
        let skew = from.add(head).addr() % WORD;
        let (mut source, mut target) = (
            from.add(head - skew).cast::<usize>(),
            to.add(head).cast::<usize>(),
        );
        if skew == 0 {
            for _ in 0..runs {
                // Volatile, or the compiler calls its `memcpy`.
                (0..RUN).for_each(|word| target.add(word).write_volatile(source.add(word).read()));
                (source, target) = (source.add(RUN), target.add(RUN));
            }
        } else {
            let (bits, mut low) = (8 * skew as u32, source.read());
            for _ in 0..runs {
                for word in 0..RUN {
                    let high = source.add(word + 1).read();
                    target
                        .add(word)
                        .write(low >> bits | high << (usize::BITS - bits));
                    low = high;
                }
                (source, target) = (source.add(RUN), target.add(RUN));
            }
        }
        ptr::copy_nonoverlapping(from, to, head);
        ptr::copy_nonoverlapping(from.add(done), to.add(done), length - done);
    }
}

/// Appends `length` bytes to a vector.
///
/// # Safety
/// They can be read at `from`, and are not the vector's own.
#[inline]
pub unsafe fn append_raw(vector: &mut Vec<u8>, from: *const u8, length: usize) {
    vector.reserve(length);
    // SAFETY: the vector has room for the bytes, and the copy initialises them.
    unsafe {
        copy(from, vector.as_mut_ptr().add(vector.len()), length);
        vector.set_len(vector.len() + length);
    }
}

/// Appends bytes to a vector.
#[inline]
pub fn append(vector: &mut Vec<u8>, bytes: &[u8]) {
    // SAFETY: a slice can be read, and the vector is borrowed exclusively.
    unsafe { append_raw(vector, bytes.as_ptr(), bytes.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_alignment_and_length_copies_exactly_its_bytes() {
        check(copy);
        check(copy_often_aligned);
    }

    fn check(copy: unsafe fn(*const u8, *mut u8, usize)) {
        let source = Vec::from_iter((0..700).map(|index| (index % 251) as u8));
        for (skipped, before) in
            (0..WORD).flat_map(|skipped| (0..WORD).map(move |before| (skipped, before)))
        {
            for length in (0..20).chain(250..410) {
                let (bytes, mut target) = (&source[skipped..][..length], [0xff; 700]);
                // SAFETY: both arrays have that many bytes from these places on.
                unsafe { copy(bytes.as_ptr(), target[before..].as_mut_ptr(), length) };
                assert_eq!(&target[before..][..length], bytes);
                assert!(
                    target[..before]
                        .iter()
                        .chain(&target[before + length..])
                        .all(|&byte| byte == 0xff)
                );
            }
        }
    }
}
