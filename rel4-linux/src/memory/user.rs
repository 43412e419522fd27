//! The server's access to a thread's memory. None of it waits.
//!
//! A page that is still on the disk, or for which room has to be made, would need a wait. A read of one fails with `PAGE_NEEDED`, so a
//! syscall reads its arguments before it changes anything. A write to one is kept for
//! [`catch_up`](UserMemory::catch_up), which runs before the thread does.

use super::Memory;
use super::fault::FaultError;
use crate::abi::*;
use crate::base::budget;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;
use rel4::foreign::{Page, PageRights};

/// Bytes within one page of a program, or in the server.
pub enum Piece<'a> {
    Page(&'a Page, Range<usize>),
    Bytes(&'a mut [u8]),
}

impl Piece<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Page(_, bytes) => bytes.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }

    /// Fills it from the start of `source`.
    #[inline]
    pub fn write(self, source: &[u8]) {
        match self {
            Self::Page(page, bytes) => page.write(bytes.start, &source[..bytes.len()]),
            Self::Bytes(bytes) => bytes.copy_from_slice(&source[..bytes.len()]),
        }
    }

    /// Copies it to the start of `target`.
    #[inline]
    pub fn read(self, target: &mut [u8]) {
        match self {
            Self::Page(page, bytes) => page.read(bytes.start, &mut target[..bytes.len()]),
            Self::Bytes(bytes) => target[..bytes.len()].copy_from_slice(bytes),
        }
    }

    /// Copies it to `offset` in a page.
    #[inline]
    pub fn read_into(self, target: &Page, offset: usize) {
        match self {
            Self::Page(page, bytes) => target.copy_from(offset, page, bytes),
            Self::Bytes(bytes) => target.write(offset, bytes),
        }
    }
}

pub struct UserMemory {
    memory: RefCell<Rc<Memory>>,
    /// The address and the access behind the last `PAGE_NEEDED`.
    needed: Cell<Option<(usize, PageRights)>>,
    late_writes: RefCell<Vec<(usize, Vec<u8>)>>,
}

impl UserMemory {
    pub fn new(memory: Rc<Memory>) -> Self {
        Self {
            memory: RefCell::new(memory),
            needed: Cell::new(None),
            late_writes: RefCell::default(),
        }
    }

    pub fn memory(&self) -> Rc<Memory> {
        self.memory.borrow().clone()
    }

    pub fn replace_memory(&self, memory: Rc<Memory>) {
        self.late_writes.take();
        self.memory.replace(memory);
    }

    #[inline]
    pub fn take_new_code(&self) -> bool {
        self.memory.borrow().take_new_code()
    }

    #[inline(never)]
    fn mapped_page(&self, address: usize, access: PageRights) -> Option<Page> {
        self.memory.borrow().with(|state| {
            let (page, rights) = state.space.get(address)?;
            rights.contains(access).then(|| page.clone())
        })
    }

    /// The page that holds all of a `T` at `address`, if that is mapped.
    #[inline]
    fn only_page<T>(&self, address: usize, access: PageRights) -> Option<Page> {
        let is_within = address % PAGE_SIZE + size_of::<T>() <= PAGE_SIZE;
        is_within.then(|| self.mapped_page(address, access))?
    }

    /// The page at `address`, if the thread may use it so.
    #[inline]
    pub fn page(&self, address: usize, access: PageRights) -> Result<Page> {
        (self.mapped_page(address, access)).map_or_else(|| self.map_page(address, access), Ok)
    }

    #[cold]
    fn map_page(&self, address: usize, access: PageRights) -> Result<Page> {
        match self.memory.borrow().try_fault(address, access, false) {
            Ok(()) => self.mapped_page(address, access).ok_or(EFAULT),
            Err(FaultError::OnDisk(..) | FaultError::Short(_)) => {
                self.needed.set(Some((address, access)));
                Err(PAGE_NEEDED)
            }
            Err(_) => Err(EFAULT),
        }
    }

    /// Visits the `length` bytes at `address` in pieces, each with the count of those before it.
    #[inline]
    pub fn for_pieces(
        &self,
        address: usize,
        length: usize,
        access: PageRights,
        mut visit: impl FnMut(Piece, usize),
    ) -> Result<()> {
        let mut done = 0;
        while done < length {
            let next = address.checked_add(done).ok_or(EFAULT)?;
            let offset = next % PAGE_SIZE;
            let count = (length - done).min(PAGE_SIZE - offset);
            let page = self.page(next, access);
            let mut late;
            let piece = match &page {
                Ok(page) => Piece::Page(page, offset..offset + count),
                Err(PAGE_NEEDED) if access == PageRights::WRITE => {
                    self.needed.set(None);
                    ensure(budget::has_heap(|| false), ENOMEM)?;
                    late = self.late_writes.borrow_mut();
                    Piece::Bytes(&mut late.push_mut((next, vec![0; count])).1)
                }
                Err(error) => return Err(*error),
            };
            visit(piece, done);
            done += count;
        }
        Ok(())
    }

    pub fn read_bytes(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        self.for_pieces(address, bytes.len(), PageRights::READ, |piece, done| {
            piece.read(&mut bytes[done..]);
        })
    }

    pub fn write_bytes(&self, address: usize, bytes: &[u8]) -> Result<()> {
        self.for_pieces(address, bytes.len(), PageRights::WRITE, |piece, done| {
            piece.write(&bytes[done..]);
        })
    }

    #[inline]
    pub fn read<T: Plain>(&self, address: usize) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read_into(address, &mut value).map(|()| value)
    }

    #[inline]
    pub fn read_into<T: Plain>(&self, address: usize, value: &mut T) -> Result<()> {
        match self.only_page::<T>(address, PageRights::READ) {
            Some(page) => page.read(address % PAGE_SIZE, value.as_mut_bytes()),
            None => self.read_bytes(address, value.as_mut_bytes())?,
        }
        Ok(())
    }

    /// `None` for a null pointer.
    pub fn read_optional<T: Plain>(&self, address: usize) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// The caller has bounded `count`.
    pub fn read_array<T: Plain + Clone>(&self, address: usize, count: usize) -> Result<Vec<T>> {
        use zerocopy::IntoBytes;
        let mut values = vec![T::new_zeroed(); count];
        self.read_bytes(address, values.as_mut_bytes())?;
        Ok(values)
    }

    #[inline]
    pub fn write<T: Plain>(&self, address: usize, value: &T) -> Result<()> {
        match self.only_page::<T>(address, PageRights::WRITE) {
            Some(page) => page.write(address % PAGE_SIZE, value.as_bytes()),
            None => self.write_bytes(address, value.as_bytes())?,
        }
        Ok(())
    }

    /// Does nothing for a null pointer.
    pub fn write_optional<T: Plain>(&self, address: usize, value: &T) -> Result<()> {
        match address {
            0 => Ok(()),
            _ => self.write(address, value),
        }
    }

    /// A string without its zero byte, which must be among the first `most` bytes.
    pub fn read_string(&self, address: usize, most: usize) -> Result<Vec<u8>> {
        const STEP: usize = 64;
        let (mut text, mut part) = (Vec::new(), [0; STEP]);
        while text.len() < most {
            let next = address.wrapping_add(text.len());
            let count = (most - text.len())
                .min(STEP)
                .min(PAGE_SIZE - next % PAGE_SIZE);
            self.read_bytes(next, &mut part[..count])?;
            let end = part[..count].iter().position(|&byte| byte == 0);
            text.extend_from_slice(&part[..end.unwrap_or(count)]);
            if end.is_some() {
                return Ok(text);
            }
        }
        Err(ENAMETOOLONG)
    }

    /// A `timespec` in nanoseconds, or `None` for a null pointer.
    pub fn read_time(&self, address: usize) -> Result<Option<u64>> {
        self.read_optional(address)?
            .map(Timespec::to_nanos)
            .transpose()
    }

    pub fn read_path(&self, address: usize) -> Result<Vec<u8>> {
        self.read_string(address, PATH_MAX as usize)
    }

    /// Changes a word in one atomic step, unless `change` gives `None`. Returns what it was.
    pub fn update_word(
        &self,
        address: usize,
        change: impl FnMut(u32) -> Option<u32>,
    ) -> Result<u32> {
        ensure(address.is_multiple_of(4), EINVAL)?;
        Ok((self.page(address, PageRights::WRITE)?).update_word(address % PAGE_SIZE, change))
    }

    /// Reads a word in one atomic step.
    pub fn read_word(&self, address: usize) -> Result<u32> {
        ensure(address.is_multiple_of(4), EINVAL)?;
        Ok((self.page(address, PageRights::READ)?).update_word(address % PAGE_SIZE, |_| None))
    }

    #[inline]
    pub fn has_late_writes(&self) -> bool {
        !self.late_writes.borrow().is_empty()
    }

    /// Whether [`catch_up`](Self::catch_up) has anything to do.
    pub fn is_behind(&self) -> bool {
        self.needed.get().is_some() || self.has_late_writes()
    }

    /// Reads the page behind the last `PAGE_NEEDED` from the disk, and makes the writes that were kept.
    pub async fn catch_up(&self) -> Result<()> {
        let memory = self.memory();
        let fault = async |address, access| memory.fault(address, access).await.map_err(|_| EFAULT);
        if let Some((address, access)) = self.needed.take() {
            fault(address, access).await?;
        }
        for (address, bytes) in self.late_writes.take() {
            fault(address, PageRights::WRITE).await?;
            self.write_bytes(address, &bytes)?;
        }
        Ok(())
    }

    /// Runs `attempt` until it has all the pages that it reads.
    pub async fn with_pages<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt() {
                Err(PAGE_NEEDED) => alloc::boxed::Box::pin(self.catch_up()).await?,
                outcome => return outcome,
            }
        }
    }
}
