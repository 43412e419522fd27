//! Members in the order of their scores.

use crate::Bytes;
use alloc::collections::{BTreeMap, BTreeSet};

/// Members with the same score are in the order of their bytes.
#[derive(Debug, Default, PartialEq)]
pub struct SortedSet {
    scores: BTreeMap<Bytes, f64>,
    order: BTreeSet<(i64, Bytes)>,
}

/// An integer that sorts as the score does.
fn rank(score: f64) -> i64 {
    let magnitude = score.abs().to_bits() as i64;
    if score < 0.0 { -magnitude } else { magnitude }
}

impl SortedSet {
    /// Sets a member's score or removes the member, and returns the score that it had.
    pub(super) fn set(&mut self, member: &Bytes, score: Option<f64>) -> Option<f64> {
        let old = self.scores.remove(member);
        if let Some(old) = old {
            self.order.remove(&(rank(old), member.clone()));
        }
        if let Some(score) = score {
            self.scores.insert(member.clone(), score);
            self.order.insert((rank(score), member.clone()));
        }
        old
    }

    /// A member's score.
    pub fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).copied()
    }

    /// Its members and their scores, from the lowest.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Bytes, f64)> {
        (self.order.iter()).map(|(_, member)| (member, self.scores[member]))
    }
}
