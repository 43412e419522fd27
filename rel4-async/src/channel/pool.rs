//! Waiting for room in one end's share of a channel's data region.

use super::{Layout, Side};
use crate::base::OnDrop;
use crate::base::error::check_size;
use crate::sync::{Permits, WakerCell};
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use alloc::vec;
use core::cell::Cell;
use core::future::poll_fn;
use core::ops::Range;
use core::task::Poll;
use rel4_sys::extension::ring::{Corrupt, Ring};
use rel4_sys::protocol::channel::Blocks;

const LABEL: &&str = &"room for a buffer";

/// What each turn of the loop uses comes first, as in the channel.
#[repr(C)]
pub struct Pool {
    pub has_waiter: Cell<bool>,
    closed: Cell<bool>,
    /// The blocks that all waiting allocations want.
    wanted: Cell<usize>,
    pub blocks: Blocks<Box<[u64]>, Box<[Cell<u16>]>>,
    /// Allocations wait in order, so that small ones cannot starve a large one.
    turn: Permits,
    first_waiter: WakerCell,
    /// The queue of [`until_free`](Self::until_free).
    gate: Permits,
}

impl Pool {
    pub fn new(layout: Layout, side: Side, returns: (Ring<'static, 1>, Ring<'static, 1>)) -> Self {
        let free = vec![0; layout.bitmap_words()].into();
        let lent = vec![Cell::new(0); layout.blocks].into();
        Self {
            blocks: Blocks::new(layout, side, returns, free, lent),
            turn: Permits::new(1),
            first_waiter: WakerCell::new(),
            wanted: Cell::new(0),
            gate: Permits::new(1),
            has_waiter: Cell::new(false),
            closed: Cell::new(false),
        }
    }

    /// Waits for a run of blocks that holds `bytes`. It calls `watch` whenever it needs the loop to
    /// look at the returns ring.
    pub async fn allocate(&self, bytes: usize, watch: impl Fn()) -> Result<Range<usize>> {
        let count = self.blocks_for(bytes)?;
        self.wanted.update(|wanted| wanted + count);
        let _wanted = OnDrop(|| self.wanted.update(|wanted| wanted - count));
        self.turn.take(LABEL).await?;
        let _turn = OnDrop(|| {
            self.has_waiter.set(false);
            self.first_waiter.take();
            self.turn.give();
        });
        poll_fn(|task| {
            if let Some(run) = self.take(count)? {
                return Poll::Ready(Ok(run));
            }
            watch();
            self.has_waiter.set(true);
            self.first_waiter.register(task.waker(), LABEL);
            Poll::Pending
        })
        .await
    }

    /// Like [`allocate`](Self::allocate), but fails where that would wait.
    pub fn try_allocate(&self, bytes: usize) -> Result<Range<usize>> {
        let count = self.blocks_for(bytes)?;
        let run = if self.wanted.get() == 0 {
            self.take(count)?
        } else {
            None
        };
        run.ok_or(Error::OutOf(Resource::Buffers))
    }

    fn blocks_for(&self, bytes: usize) -> Result<usize> {
        check_size(bytes, self.blocks.count() * self.blocks.block_bytes)?;
        Ok(self.blocks.needed_for(bytes))
    }

    fn take(&self, count: usize) -> Result<Option<Range<usize>>> {
        // A corrupt entry stays in the ring, and closes the channel once someone waits.
        _ = self.collect();
        if self.closed.get() {
            return Err(Error::Disconnected);
        }
        Ok(self.blocks.take(count))
    }

    /// Whether allocations wait for four times its size.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.wanted.get() != 0 && self.wanted.get() >= 4 * self.blocks.count()
    }

    /// Waits until a buffer of `bytes` could be had at once. Those who wait here are let through one at
    /// a time, and do not count as waiting allocations.
    pub async fn until_free(&self, bytes: usize, watch: impl Fn()) -> Result<()> {
        let _gate = self.gate.hold(LABEL).await?;
        loop {
            self.release(self.allocate(bytes, &watch).await?);
            if self.wanted.get() == 0 {
                return Ok(());
            }
        }
    }

    /// Frees the runs that the peer has dropped.
    pub fn collect(&self) -> Result<(), Corrupt> {
        self.blocks.collect(|| self.first_waiter.wake())
    }

    /// A local buffer is dropped.
    pub fn release(&self, run: Range<usize>) {
        if self.blocks.release(run) {
            self.first_waiter.wake();
        }
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.turn.close();
        self.gate.close();
        self.first_waiter.wake();
    }
}
