//! Sets of sockets, small enough for one message.

use crate::MAX_SOCKETS;

/// A socket's place in its window, below [`MAX_SOCKETS`].
pub type Id = usize;

const BITS: usize = usize::BITS as usize;

/// As an iterator, it gives up its members from the lowest on.
#[derive(Clone, Default)]
pub struct Ids([usize; Self::WORDS]);

impl Ids {
    pub const WORDS: usize = MAX_SOCKETS / BITS;

    /// Words of another number make the empty set.
    pub fn from_words(words: &[usize]) -> Self {
        words.try_into().map(Self).unwrap_or_default()
    }

    pub fn words(&self) -> &[usize] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    /// The lowest number that is no member.
    pub fn first_free(&self) -> Option<Id> {
        let index = self.0.iter().position(|&word| word != usize::MAX)?;
        Some(index * BITS + self.0[index].trailing_ones() as usize)
    }

    pub fn contains(&self, id: Id) -> bool {
        (self.0.get(id / BITS)).is_some_and(|word| word >> (id % BITS) & 1 != 0)
    }

    pub fn insert(&mut self, id: Id) {
        self.0[id / BITS] |= 1 << (id % BITS);
    }

    pub fn remove(&mut self, id: Id) {
        self.0[id / BITS] &= !(1 << (id % BITS));
    }

    /// Takes out the members that `other` has too.
    pub fn take_common(&mut self, other: &Self) -> Self {
        Self(core::array::from_fn(|index| {
            let common = self.0[index] & other.0[index];
            self.0[index] ^= common;
            common
        }))
    }
}

impl Iterator for Ids {
    type Item = Id;

    fn next(&mut self) -> Option<Id> {
        let index = self.0.iter().position(|&word| word != 0)?;
        let id = index * BITS + self.0[index].trailing_zeros() as usize;
        self.remove(id);
        Some(id)
    }
}
