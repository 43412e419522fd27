//! Hands out runs of consecutive numbers, lowest first: the blocks of a channel's buffers.

use core::ops::Range;

const BITS: usize = u64::BITS as usize;

/// A set bit is a free number, so zeroed storage has none.
pub struct Bitmap<S> {
    words: S,
    /// No word before this one has a free number.
    first_free: usize,
}

impl<S: AsMut<[u64]>> Bitmap<S> {
    /// A bitmap in this storage.
    pub const fn new(words: S) -> Self {
        Self {
            words,
            first_free: 0,
        }
    }

    /// Makes these numbers free.
    pub fn give(&mut self, numbers: Range<usize>) {
        self.first_free = self.first_free.min(numbers.start / BITS);
        self.flip(numbers);
    }

    /// Takes the lowest run of `count` free numbers, at least one, and returns the first.
    pub fn take(&mut self, count: usize) -> Option<usize> {
        let words = self.words.as_mut();
        while *words.get(self.first_free)? == 0 {
            self.first_free += 1;
        }
        let mut start = self.first_free * BITS;
        let mut next = start;
        while next - start < count {
            let rest = *words.get(next / BITS)? >> (next % BITS);
            if rest & 1 == 1 {
                next += rest.trailing_ones() as usize;
            } else {
                next += (rest.trailing_zeros() as usize).min(BITS - next % BITS);
                start = next;
            }
        }
        self.flip(start..start + count);
        Some(start)
    }

    fn flip(&mut self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (end - start).min(BITS - start % BITS);
            self.words.as_mut()[start / BITS] ^= u64::MAX >> (BITS - count) << (start % BITS);
            start += count;
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use proptest::prelude::*;
    use std::vec::Vec;

    proptest! {
        #[test]
        fn agrees_with_a_plain_first_fit(steps in prop::collection::vec((any::<bool>(), 1..150usize), 0..200)) {
            let mut bitmap = Bitmap::new([0; 8]);
            bitmap.give(3..500);
            let mut model = Vec::from_iter((0..512).map(|number| (3..500).contains(&number)));
            let mut taken: Vec<Range<usize>> = Vec::new();
            for (give, size) in steps {
                if give && !taken.is_empty() {
                    let run = taken.swap_remove(size % taken.len());
                    model[run.clone()].fill(true);
                    bitmap.give(run);
                    continue;
                }
                let expected = model.windows(size).position(|run| run.iter().all(|&free| free));
                prop_assert_eq!(bitmap.take(size), expected);
                if let Some(start) = expected {
                    model[start..start + size].fill(false);
                    taken.push(start..start + size);
                }
            }
        }
    }
}
