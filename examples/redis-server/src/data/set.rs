//! A set that can pick a member at random.

use crate::Bytes;
use alloc::collections::BTreeSet;

/// Its members are in the order of their checksums, which spreads them over the 32-bit numbers.
#[derive(Debug, Default, PartialEq)]
pub struct Set(BTreeSet<(u32, Bytes)>);

fn place(member: &Bytes) -> (u32, Bytes) {
    (crc32fast::hash(member), member.clone())
}

impl Set {
    /// Adds or removes a member, and returns whether it was there.
    pub(super) fn set(&mut self, member: &Bytes, is_present: bool) -> bool {
        match is_present {
            true => !self.0.insert(place(member)),
            false => self.0.remove(&place(member)),
        }
    }

    /// Whether it has this member.
    pub fn contains(&self, member: &Bytes) -> bool {
        self.0.contains(&place(member))
    }

    /// The member that a random number picks. With over 16 members, the chances are not exactly equal.
    pub fn pick(&self, random: u64) -> Option<&Bytes> {
        // Going on by some members evens out the gaps between the checksums.
        let (start, steps) = (random as u32, (random >> 32) as usize);
        let steps = steps.checked_rem(self.0.len().min(16))?;
        let mut around = self.0.range((start, Bytes::default())..).chain(&self.0);
        around.nth(steps).map(|(_, member)| member)
    }

    /// Its members.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Bytes> {
        self.0.iter().map(|(_, member)| member)
    }
}
