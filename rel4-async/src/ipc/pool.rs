//! One end's share of a channel's data region, and who holds each part of it.
//!
//! A run of this end's blocks is *free*, *held* by a local buffer, or *lent* to the peer. It comes
//! back in a message, or through the returns ring when the peer drops it. Which of these it is stays
//! in private memory, so the peer can give back only what it was lent, and only once.

use super::layout::BLOCK;
use super::permits::Permits;
use crate::bitmap::Bitmap;
use crate::error::check_size;
use crate::{Error, Result, runtime};
use alloc::boxed::Box;
use alloc::vec;
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::ops::Range;
use core::task::{Poll, Waker};
use rel4_sys::ring::{Consumer, Corrupt, Producer};

pub struct Pool {
    /// This end's blocks, among those of both.
    own: Range<usize>,
    free: RefCell<Bitmap<Box<[u64]>>>,
    /// For the first block of each lent run, how many it has.
    lent: Box<[Cell<u16>]>,
    pub returning: RefCell<Producer<'static, 1>>,
    pub returned: RefCell<Consumer<'static, 1>>,
    /// Allocations wait in line, so that small ones cannot starve a large one.
    turn: Permits,
    first_in_line: Cell<Option<Waker>>,
    pub has_waiter: Cell<bool>,
    closed: Cell<bool>,
}

impl Pool {
    pub fn new(
        own: Range<usize>,
        returning: Producer<'static, 1>,
        mut returned: Consumer<'static, 1>,
    ) -> Self {
        let mut free = Bitmap::new(vec![0; own.len().div_ceil(64)].into_boxed_slice());
        free.give(0..own.len());
        // No doorbell is wanted until an allocation waits.
        returned.go_online();
        Self {
            free: RefCell::new(free),
            lent: own.clone().map(|_| Cell::new(0)).collect(),
            own,
            returning: RefCell::new(returning),
            returned: RefCell::new(returned),
            turn: Permits::new(1),
            first_in_line: Cell::new(None),
            has_waiter: Cell::new(false),
            closed: Cell::new(false),
        }
    }

    /// Waits for a run of blocks that holds `bytes`.
    pub async fn allocate(&self, bytes: usize) -> Result<Range<usize>> {
        const LABEL: &&str = &"room for a buffer";
        check_size(bytes, self.own.len() * BLOCK)?;
        let count = bytes.div_ceil(BLOCK).max(1);
        self.turn.take(LABEL).await?;
        let _turn = Turn(self);
        poll_fn(|task| {
            // A corrupt entry stays in the ring, and closes the channel once someone waits.
            _ = self.collect();
            if self.closed.get() {
                return Poll::Ready(Err(Error::Disconnected));
            }
            if let Some(first) = self.free.borrow_mut().take(count) {
                return Poll::Ready(Ok(self.own.start + first..self.own.start + first + count));
            }
            runtime::note_wait(LABEL);
            self.has_waiter.set(true);
            self.first_in_line.set(Some(task.waker().clone()));
            Poll::Pending
        })
        .await
    }

    /// Frees the runs that the peer has dropped.
    pub fn collect(&self) -> Result<(), Corrupt> {
        let mut returned = self.returned.borrow_mut();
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
            self.wake();
        } else {
            self.returning.borrow_mut().push()[0].set(run.start);
        }
    }

    pub fn close(&self) {
        self.closed.set(true);
        self.turn.close();
        self.wake();
    }

    fn wake(&self) {
        self.first_in_line.take().into_iter().for_each(Waker::wake);
    }
}

struct Turn<'a>(&'a Pool);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.has_waiter.set(false);
        self.0.first_in_line.take();
        self.0.turn.give();
    }
}
