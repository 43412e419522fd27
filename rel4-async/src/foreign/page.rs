//! Pages for foreign programs, from a pool that stays mapped in this process.

use crate::base::copy::copy_often_aligned;
use crate::memory::{self, Mapping, PAGE_SIZE};
use crate::syscall::{self, blocking};
use crate::{Error, Resource, Result};
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// The pool grows and shrinks by this many pages.
const RUN: usize = 64;

struct Record {
    /// Its clones. With none it is in the pool's free list.
    users: Cell<u32>,
    slot: u32,
    bytes: *mut u8,
    /// Whether it has never been handed out.
    is_zero: Cell<bool>,
    pool: &'static Pool,
}

struct Run {
    records: Box<[Record]>,
    _mapping: Mapping,
}

impl Run {
    fn is_free(&self) -> bool {
        self.records.iter().all(|record| record.users.get() == 0)
    }
}

#[derive(Default)]
pub struct Pool {
    runs: RefCell<Vec<Run>>,
    /// Records of `runs` that have no users.
    free: RefCell<Vec<NonNull<Record>>>,
    /// The free memory that the pool leaves to the rest of the process.
    pub reserve: Cell<usize>,
    /// Whether a queued request takes a right away from a thread, which could still write to that page.
    pub has_queued_unmaps: Cell<bool>,
}

impl Pool {
    #[inline]
    pub fn flush(&self) {
        if self.has_queued_unmaps.take() {
            syscall::drain();
        }
    }

    /// A page of zeros, or else one with any bytes.
    #[inline]
    pub fn take(&'static self, zeroed: bool) -> Result<Page> {
        self.flush();
        let free = self.free.borrow_mut().pop();
        let page = Page(free.map_or_else(|| self.grow(), Ok)?);
        page.record().users.set(1);
        if !page.record().is_zero.take() && zeroed {
            // SAFETY: the page is mapped and aligned, and has no other user.
            unsafe { zero_page(page.record().bytes.cast()) };
        }
        Ok(page)
    }

    #[cold]
    fn grow(&'static self) -> Result<NonNull<Record>> {
        if memory::free_memory() < self.reserve.get() + RUN * PAGE_SIZE {
            return Err(Error::OutOf(Resource::Memory));
        }
        let mapping = blocking(memory::map(RUN * PAGE_SIZE))?;
        let record = |(index, slot): (usize, usize)| Record {
            users: Cell::new(0),
            slot: slot as u32,
            bytes: ptr::with_exposed_provenance_mut(mapping.address() + index * PAGE_SIZE),
            is_zero: Cell::new(true),
            pool: self,
        };
        let records = mapping.frames().slots().enumerate().map(record).collect();
        let (mut runs, mut free) = (self.runs.borrow_mut(), self.free.borrow_mut());
        let run = runs.push_mut(Run {
            records,
            _mapping: mapping,
        });
        free.extend(run.records.iter().rev().map(NonNull::from_ref));
        // So that giving a page back never allocates.
        free.reserve(runs.len() * RUN - RUN);
        Ok(free.pop().expect("a run has pages"))
    }

    /// The pages that are free, or that the pool could still get. What the process has taken of its
    /// reserve does not count, since [`trim`](Self::trim) gives that back to it for good.
    pub fn available(&self) -> usize {
        let (free, reserve) = (memory::free_memory(), self.reserve.get());
        let more = free.saturating_sub(reserve) / PAGE_SIZE / RUN * RUN;
        let missing = reserve.saturating_sub(free).div_ceil(PAGE_SIZE);
        (self.free.borrow().len() + more).saturating_sub(missing)
    }

    /// Gives runs without a page in use back to the process, while over `kept` pages are free.
    pub fn trim(&self, kept: usize) {
        let (mut runs, mut free) = (self.runs.borrow_mut(), self.free.borrow_mut());
        let surplus = free.len().saturating_sub(kept) / RUN;
        let unused = Vec::from_iter(runs.extract_if(.., |run| run.is_free()).take(surplus));
        if !unused.is_empty() {
            let records = runs.iter().flat_map(|run| &run.records);
            free.clear();
            free.extend((records.filter(|record| record.users.get() == 0)).map(NonNull::from_ref));
        }
    }
}

/// # Safety
/// `words` is a whole page that may be written.
#[inline]
unsafe fn zero_page(words: *mut usize) {
    const AT_ONCE: usize = 32;
    for start in (0..PAGE_SIZE / size_of::<usize>()).step_by(AT_ONCE) {
        // SAFETY: the word is in the page. Volatile, or the compiler calls its slower `memset`.
        (0..AT_ONCE).for_each(|word| unsafe { words.add(start + word).write_volatile(0) });
    }
}

/// 4 KiB for foreign programs, from [`Host::page`](super::Host::page).
///
/// A clone is the same page, which is freed with its last clone. A program may be writing to it, so the
/// methods copy, and there is no slice. They panic for bytes outside the page.
pub struct Page(NonNull<Record>);

impl Page {
    #[inline(always)]
    fn record(&self) -> &Record {
        // SAFETY: the pool keeps a run for as long as one of its records has a user.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn slot(&self) -> usize {
        self.record().slot as usize
    }

    #[inline(always)]
    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= PAGE_SIZE && length <= PAGE_SIZE - offset);
        self.record().bytes.wrapping_add(offset)
    }

    /// Whether it has another clone.
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.record().users.get() > 1
    }

    /// A new page with the same bytes.
    pub fn duplicate(&self) -> Result<Self> {
        let new = self.record().pool.take(false)?;
        new.copy_from(0, self, 0..PAGE_SIZE);
        Ok(new)
    }

    /// Fills `buffer` from `offset` on.
    #[inline]
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        let from = self.at(offset, buffer.len());
        // SAFETY: `at` has checked the range, and no reference points into a page.
        unsafe { copy_often_aligned(from, buffer.as_mut_ptr(), buffer.len()) }
    }

    /// Copies `bytes` to `offset`.
    #[inline]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: `at` checks the range, and no reference points into a page.
        unsafe { copy_often_aligned(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    /// Copies these bytes of `source`, which may be this page, to `offset`.
    #[inline]
    pub fn copy_from(&self, offset: usize, source: &Self, bytes: Range<usize>) {
        let length = bytes.len();
        let (from, to) = (source.at(bytes.start, length), self.at(offset, length));
        // SAFETY: `at` has checked both ranges, and those of two pages do not overlap.
        unsafe {
            match self == source {
                true => ptr::copy(from, to, length),
                false => copy_often_aligned(from, to, length),
            }
        }
    }

    /// Sets these bytes to zero.
    pub fn zero(&self, bytes: Range<usize>) {
        // SAFETY: as in `write`.
        unsafe { (self.at(bytes.start, bytes.len())).write_bytes(0, bytes.len()) }
    }

    /// Changes the word at `offset`, a multiple of 4, in one atomic step, unless `change` gives `None`.
    /// Returns what the word was. `change` runs again if a thread wrote the word meanwhile.
    #[inline]
    pub fn update_word(&self, offset: usize, change: impl FnMut(u32) -> Option<u32>) -> u32 {
        assert!(offset.is_multiple_of(size_of::<u32>()));
        // SAFETY: the word is aligned, and mapped while `self` lives. No other thread of this process
        // can reach a page.
        let word = unsafe { AtomicU32::from_ptr(self.at(offset, size_of::<u32>()).cast()) };
        let (Ok(old) | Err(old)) = word.try_update(SeqCst, SeqCst, change);
        old
    }
}

impl Clone for Page {
    #[inline]
    fn clone(&self) -> Self {
        (self.record().users).update(|users| users.strict_add(1));
        Self(self.0)
    }
}

impl Drop for Page {
    #[inline]
    fn drop(&mut self) {
        let record = self.record();
        if record.users.replace(record.users.get() - 1) == 1 {
            record.pool.free.borrow_mut().push(self.0);
        }
    }
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Page {}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Page({:p})", self.record().bytes)
    }
}
