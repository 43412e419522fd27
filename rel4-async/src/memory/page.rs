//! A page that this process fills, and maps in its children.

use super::{Mapping, PAGE_SIZE, map};
use crate::cap::Frame;
use crate::{Error, Result};
use alloc::sync::Arc;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// The bytes of a page that other threads and processes may change at any time.
pub(super) type Bytes = [AtomicU8; PAGE_SIZE];

pub(super) fn load(bytes: &[AtomicU8], buffer: &mut [u8]) {
    (buffer.iter_mut().zip(bytes)).for_each(|(copy, byte)| *copy = byte.load(Relaxed));
}

pub(super) fn store(bytes: &[AtomicU8], data: &[u8]) {
    (bytes.iter().zip(data)).for_each(|(byte, &value)| byte.store(value, Relaxed));
}

/// 4 KiB of this process's memory, for [`AddressSpace::map`](super::AddressSpace::map).
///
/// A clone is the same page, and so is one that compares equal. It is freed when no clone and no
/// mapping is left. A child may be writing to it, so `read` and `write` copy, and there is no slice.
#[derive(Clone, Debug)]
pub struct Page(Arc<Mapping>);

impl Page {
    /// A page of zeros.
    pub async fn new() -> Result<Self> {
        Ok(Self(Arc::new(map(PAGE_SIZE).await?)))
    }

    /// A new page with the same content.
    pub async fn duplicate(&self) -> Result<Self> {
        let mut copy = map(PAGE_SIZE).await?;
        load(self.bytes(), &mut copy);
        Ok(Self(Arc::new(copy)))
    }

    /// Fills `buffer` from `offset` on.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        (self.part(offset, buffer.len())).map(|bytes| load(bytes, buffer))
    }

    /// Copies `data` to `offset`.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        (self.part(offset, data.len())).map(|bytes| store(bytes, data))
    }

    fn part(&self, offset: usize, length: usize) -> Result<&[AtomicU8]> {
        let part = self.bytes().get(offset..offset.saturating_add(length));
        part.ok_or(Error::InvalidInput("the bytes lie outside the page"))
    }

    pub(super) fn bytes(&self) -> &Bytes {
        // SAFETY: the mapping is a page, and lives as long as `self`. Since it became a `Page` it is
        // reached only here, as atomics, for which any content and any concurrent write is valid.
        unsafe { &*(self.0.address() as *const Bytes) }
    }

    /// # Safety
    /// As for [`Frames::get`](super::Frames::get).
    pub(super) unsafe fn frame(&self) -> Frame {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.frames().get(0) }
    }
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Page {}
