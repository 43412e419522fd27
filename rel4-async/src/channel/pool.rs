//! One end's share of a channel's data region, and who holds each part of it.
//!
//! A run of this end's blocks is *free*, *held* by a local buffer, or *lent* to the peer. It comes
//! back in a message, or through the returns ring when the peer drops it. Which of these it is stays
//! in private memory, so the peer can give back only what it was lent, and only once.

use super::bitmap::Bitmap;
use crate::base::OnDrop;
use crate::base::error::check_size;
use crate::sync::{Permits, WakerCell};
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use alloc::vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::ops::Range;
use core::task::Poll;
use rel4_sys::extension::ring::{Consumer, Corrupt, Producer};

const LABEL: &&str = &"room for a buffer";

pub struct Pool {
    /// This end's blocks, among those of both.
    own: Range<usize>,
    pub block_bytes: usize,
    free: RefCell<Bitmap<Box<[u64]>>>,
    /// For the first block of each lent run, how many it has.
    lent: Box<[Cell<u16>]>,
    pub returning: Producer<'static, 1>,
    pub returned: Consumer<'static, 1>,
    /// Allocations wait in order, so that small ones cannot starve a large one.
    turn: Permits,
    first_waiter: WakerCell,
    /// The blocks that all waiting allocations want.
    wanted: Cell<usize>,
    /// The queue of [`until_free`](Self::until_free).
    gate: Permits,
    pub has_waiter: Cell<bool>,
    closed: Cell<bool>,
}

impl Pool {
    pub fn new(
        own: Range<usize>,
        block_bytes: usize,
        returning: Producer<'static, 1>,
        returned: Consumer<'static, 1>,
    ) -> Self {
        let mut free = Bitmap::new(vec![0; own.len().div_ceil(64)].into_boxed_slice());
        free.give(0..own.len());
        // No doorbell is wanted until an allocation waits.
        returned.go_online();
        Self {
            free: RefCell::new(free),
            lent: own.clone().map(|_| Cell::new(0)).collect(),
            own,
            block_bytes,
            returning,
            returned,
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
        check_size(bytes, self.own.len() * self.block_bytes)?;
        Ok(bytes.div_ceil(self.block_bytes).max(1))
    }

    fn take(&self, count: usize) -> Result<Option<Range<usize>>> {
        // A corrupt entry stays in the ring, and closes the channel once someone waits.
        _ = self.collect();
        if self.closed.get() {
            return Err(Error::Disconnected);
        }
        let first = self.free.borrow_mut().take(count);
        Ok(first.map(|first| self.own.start + first..self.own.start + first + count))
    }

    /// Whether allocations wait for four times its size.
    #[inline(always)]
    pub fn is_behind(&self) -> bool {
        self.wanted.get() >= 4 * self.own.len()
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
        let returned = &self.returned;
        returned.refresh()?;
        while let Some([first]) = returned.peek() {
            self.release(self.take_back(first.get())?);
            returned.pop();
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

    /// A local buffer goes to the peer.
    pub fn lend(&self, run: Range<usize>) {
        if self.own.contains(&run.start) {
            self.lent[run.start - self.own.start].set(run.len() as u16);
        }
    }

    /// Checks a run that the peer has sent.
    pub fn accept(&self, run: Range<usize>) -> Result<(), Corrupt> {
        let valid = if self.own.contains(&run.start) {
            self.take_back(run.start)? == run
        } else {
            let peers = self.own.len() - self.own.start;
            !run.is_empty() && peers <= run.start && run.end <= peers + self.own.len()
        };
        valid.then_some(()).ok_or(Corrupt)
    }

    /// A local buffer is dropped.
    pub fn release(&self, run: Range<usize>) {
        if self.own.contains(&run.start) {
            self.free
                .borrow_mut()
                .give(run.start - self.own.start..run.end - self.own.start);
            self.first_waiter.wake();
        } else {
            self.returning.push()[0].set(run.start);
        }
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.turn.close();
        self.gate.close();
        self.first_waiter.wake();
    }
}
