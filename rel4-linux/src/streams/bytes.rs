//! A queue of bytes in pages, for pipes and Unix sockets.

use crate::abi::*;
use crate::base::budget;
use crate::memory::buffers::Buffers;
use alloc::collections::VecDeque;
use core::cell::Cell;
use rel4::foreign::Page;

/// Once all queues together have this part of the memory, each holds only a page of bytes.
const SHARE: usize = 8;

rel4::thread_local! {
    static ALL_PAGES: Cell<usize> = Cell::new(0);
}

#[derive(Default)]
pub struct ByteQueue {
    pages: VecDeque<Page>,
    /// Where the bytes start in the first page.
    start: usize,
    length: usize,
}

impl ByteQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    /// How many more bytes it takes, if it has this capacity.
    #[inline]
    pub fn room(&self, capacity: usize) -> usize {
        let is_crowded = ALL_PAGES.get() * PAGE_SIZE > budget::total_bytes() / SHARE;
        (if is_crowded { PAGE_SIZE } else { capacity }).saturating_sub(self.length)
    }

    /// How many of `wanted` more bytes it takes, if it has this capacity, which is at least a page.
    #[inline]
    pub fn room_for(&self, wanted: usize, capacity: usize) -> usize {
        match self.length + wanted <= PAGE_SIZE {
            true => wanted,
            false => self.room(capacity).min(wanted),
        }
    }

    /// Appends `count` of the bytes that are left in `buffers`. After an error it may have taken some.
    #[inline]
    pub fn push(&mut self, buffers: &mut Buffers, count: usize) -> Result<()> {
        let wanted = self.length + count;
        while self.length < wanted {
            let end = self.start + self.length;
            if end / PAGE_SIZE == self.pages.len() {
                self.pages.push_back(budget::used_page()?);
                ALL_PAGES.set(ALL_PAGES.get() + 1);
            }
            let (offset, before) = (end % PAGE_SIZE, buffers.done());
            let bytes = offset..PAGE_SIZE.min(offset + wanted - self.length);
            let outcome = buffers.take_page(&self.pages[end / PAGE_SIZE], bytes);
            self.length += buffers.done() - before;
            outcome?;
        }
        Ok(())
    }

    /// Appends all of the next `count` bytes, or none.
    #[inline]
    pub fn push_whole(&mut self, buffers: &mut Buffers, count: usize) -> Result<()> {
        if count <= PAGE_SIZE - (self.start + self.length) % PAGE_SIZE
            && buffers.is_in_one_page(count)
        {
            return self.push(buffers, count);
        }
        let (before, mut bytes) = (self.length, buffers.peek(count)?);
        let pushed = self.push(&mut Buffers::in_server(&mut bytes), count);
        pushed
            .inspect(|()| buffers.skip(count))
            .inspect_err(|_| self.length = before)
    }

    /// Stores up to `count` of its first bytes, and keeps them. Returns how many, and any error.
    #[inline]
    pub fn peek(&self, buffers: &mut Buffers, count: usize) -> (usize, Result<()>) {
        let (before, end) = (
            buffers.done(),
            self.start + count.min(self.length).min(buffers.left()),
        );
        let mut next = self.start;
        let mut outcome = Ok(());
        while next < end && outcome.is_ok() {
            let offset = next % PAGE_SIZE;
            let bytes = offset..PAGE_SIZE.min(offset + end - next);
            outcome = buffers.put_page(&self.pages[next / PAGE_SIZE], bytes);
            next = self.start + buffers.done() - before;
        }
        (next - self.start, outcome)
    }

    /// Drops its first `count` bytes.
    #[inline]
    pub fn consume(&mut self, count: usize) {
        (self.start, self.length) = (self.start + count, self.length - count);
        let unused = match self.length {
            // One stays for the next bytes.
            0 => self.pages.len().saturating_sub(1),
            _ => self.start / PAGE_SIZE,
        };
        self.start = if self.length == 0 {
            0
        } else {
            self.start % PAGE_SIZE
        };
        if unused != 0 {
            self.pages.drain(..unused);
            ALL_PAGES.set(ALL_PAGES.get() - unused);
        }
    }
}

impl Drop for ByteQueue {
    fn drop(&mut self) {
        // At the thread's end it may be gone.
        _ = ALL_PAGES.try_with(|all| all.update(|all| all - self.pages.len()));
    }
}
