//! One end's share of a channel's data region, and who holds each part of it.
//!
//! A run of this end's blocks is *free*, *held* by this end, or *lent* to the peer. It comes back in
//! a message, or through the returns ring when the peer drops it. Which of these it is stays in
//! private memory, so the peer can give back only what it was lent, and only once.

use super::wire::Place;
use super::{Bitmap, Layout, Side};
use crate::extension::ring::{Consumer, Corrupt, Producer, Ring};
use core::cell::{Cell, RefCell};
use core::ops::{Deref, Range};

/// The record of the blocks, in two tables of private memory.
pub struct Blocks<Free, Lent> {
    /// This end's blocks, among those of both.
    own: Range<usize>,
    /// The size of a block.
    pub block_bytes: usize,
    free: RefCell<Bitmap<Free>>,
    /// For the first block of each lent run, how many it has.
    lent: Lent,
    /// The peer's runs that this end has dropped.
    pub returning: Producer<'static, 1>,
    /// This end's runs that the peer has dropped.
    pub returned: Consumer<'static, 1>,
}

impl<Free: AsMut<[u64]>, Lent: Deref<Target = [Cell<u16>]>> Blocks<Free, Lent> {
    /// Both tables are zeroed. `free` has a bit for each of an end's blocks, and `lent` an item.
    pub fn new(
        layout: Layout,
        side: Side,
        returns: (Ring<'static, 1>, Ring<'static, 1>),
        free: Free,
        lent: Lent,
    ) -> Self {
        let mut free = Bitmap::new(free);
        free.give(0..layout.blocks);
        let (returning, returned) = side.own_first(returns);
        let returned = returned.consumer();
        // No doorbell is wanted until this end waits for blocks.
        returned.go_online();
        Self {
            own: layout.blocks_of(side),
            block_bytes: layout.block_bytes,
            free: RefCell::new(free),
            lent,
            returning: returning.producer(),
            returned,
        }
    }

    /// How many blocks this end has.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.own.len()
    }

    /// How many blocks a buffer of `bytes` takes.
    pub fn needed_for(&self, bytes: usize) -> usize {
        bytes.div_ceil(self.block_bytes).max(1)
    }

    /// Takes a free run of `count` blocks.
    pub fn take(&self, count: usize) -> Option<Range<usize>> {
        let first = self.own.start + self.free.borrow_mut().take(count)?;
        Some(first..first + count)
    }

    /// Frees the runs that the peer has dropped, and calls `freed` after each.
    pub fn collect(&self, freed: impl Fn()) -> Result<(), Corrupt> {
        self.returned.refresh()?;
        while let Some([first]) = self.returned.peek() {
            self.release(self.take_back(first.get())?);
            self.returned.pop();
            freed();
        }
        Ok(())
    }

    fn take_back(&self, first: usize) -> Result<Range<usize>, Corrupt> {
        match self
            .lent
            .get(first.wrapping_sub(self.own.start))
            .map(Cell::take)
        {
            None | Some(0) => Err(Corrupt),
            Some(count) => Ok(first..first + usize::from(count)),
        }
    }

    /// A run that this end holds goes to the peer.
    pub fn lend(&self, run: Range<usize>) {
        if self.own.contains(&run.start) {
            self.lent[run.start - self.own.start].set(run.len() as u16);
        }
    }

    /// Checks a buffer that the peer has sent. This end then holds its run.
    pub fn accept(&self, place: Place) -> Result<(), Corrupt> {
        let run = place.run();
        if place.length as usize > run.len() * self.block_bytes {
            return Err(Corrupt);
        }
        let valid = if self.own.contains(&run.start) {
            self.take_back(run.start)? == run
        } else {
            let peers = self.own.len() - self.own.start;
            !run.is_empty() && peers <= run.start && run.end <= peers + self.own.len()
        };
        valid.then_some(()).ok_or(Corrupt)
    }

    /// Drops a run that this end holds. True if it is free now, false if it goes back to the peer.
    pub fn release(&self, run: Range<usize>) -> bool {
        let is_own = self.own.contains(&run.start);
        if is_own {
            let numbers = run.start - self.own.start..run.end - self.own.start;
            self.free.borrow_mut().give(numbers);
        } else {
            self.returning.push()[0].set(run.start);
        }
        is_own
    }
}
