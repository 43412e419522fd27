//! The free capability slots, in two ranges that never mix.
//!
//! A capability is a plain number, which a program can keep after its owner is gone. Since no slot
//! passes from the program to the SDK, such a number never names the heap, a stack or a mapping.

use crate::bitmap::Bitmap;
use crate::{Error, Resource, Result};
use core::ops::Range;

/// No slot from this number up is handed out.
pub const MAX_SLOTS: usize = 1 << 17;
/// The program gets one slot in this many. The SDK needs more: one for each page that it maps.
const PROGRAM_SHARE: usize = 4;

/// Who may come to know a slot's number.
#[derive(Clone, Copy)]
pub enum User {
    Sdk,
    Program,
}

struct Free {
    bitmap: Bitmap<[u64; MAX_SLOTS / 64]>,
    count: usize,
}

pub struct SlotPool {
    /// For each [`User`].
    free: [Free; 2],
    first_of_program: usize,
}

impl SlotPool {
    pub const fn new() -> Self {
        Self {
            free: [const {
                Free {
                    bitmap: Bitmap::new([0; _]),
                    count: 0,
                }
            }; _],
            first_of_program: 0,
        }
    }

    /// Shares out the slots that the process was born with.
    pub fn fill(&mut self, Range { start, end }: Range<usize>) {
        let count = end.min(MAX_SLOTS).saturating_sub(start);
        let of_program = count / PROGRAM_SHARE;
        self.first_of_program = start + count - of_program;
        self.give(start, count - of_program);
        self.give(self.first_of_program, of_program);
    }

    pub fn free(&self, user: User) -> usize {
        self.free[user as usize].count
    }

    /// Takes `count` consecutive slots, and returns the first.
    pub fn take(&mut self, user: User, count: usize) -> Result<usize> {
        let free = &mut self.free[user as usize];
        let first = free.bitmap.take(count);
        let first = first.ok_or(Error::OutOf(Resource::Slots))?;
        free.count -= count;
        Ok(first)
    }

    pub fn give(&mut self, first: usize, count: usize) {
        let user = if first < self.first_of_program {
            User::Sdk
        } else {
            User::Program
        };
        let free = &mut self.free[user as usize];
        free.bitmap.give(first..first + count);
        free.count += count;
    }
}
