//! A mapped page of registers.
#![allow(unsafe_code)]

use crate::base::arch;
use crate::cap::{Frame, OWN_VSPACE, Rights};
use crate::memory::{PAGE_SIZE, Region, Typed};
use crate::{Error, Result};

/// A 4 KiB frame that a device or another process can change too, mapped for volatile access.
///
/// Whoever gave the frame can revoke it, or give it read-only. The methods here survive both, but an
/// access through [`as_ptr`](Self::as_ptr) faults.
#[derive(Debug)]
pub struct Mmio {
    // Before the region, so that the page is gone when its address is used again.
    copy: Typed<Frame>,
    region: Region,
}

impl Mmio {
    /// Maps a copy of the capability, until this is dropped.
    pub async fn map(frame: Frame) -> Result<Self> {
        let copy = Typed::copy(frame, Rights::READ_WRITE).await?;
        let region = Region::new(PAGE_SIZE, 0).await?;
        let page = Self { copy, region };
        (page
            .copy
            .page_map(OWN_VSPACE, page.region.start(), Rights::READ_WRITE))
        .await?;
        Ok(page)
    }

    /// The start of the page, for a driver crate.
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.start() as *mut u8
    }

    /// Reads the register at `offset`. If the frame has been revoked, all bits are set.
    ///
    /// # Panics
    /// If `offset` is not a multiple of 4 within the page.
    #[inline]
    pub fn read(&self, offset: usize) -> u32 {
        self.try_read(offset).unwrap_or(u32::MAX)
    }

    /// Writes the register at `offset`, unless the frame is revoked or read-only. It panics as
    /// [`read`](Self::read) does.
    #[inline]
    pub fn write(&self, offset: usize, value: u32) {
        _ = self.try_write(offset, value);
    }

    /// Like [`read`](Self::read), but a revoked frame gives [`Error::Inaccessible`].
    #[inline]
    pub fn try_read(&self, offset: usize) -> Result<u32> {
        // SAFETY: the register is aligned and lies in this page, to which no reference exists.
        checked(unsafe { arch::load(self.register(offset), 0) })
    }

    /// Like [`write`](Self::write), but a revoked or read-only frame gives [`Error::Inaccessible`].
    #[inline]
    pub fn try_write(&self, offset: usize, value: u32) -> Result<()> {
        // SAFETY: the register is aligned and lies in this page, to which no reference exists.
        checked(unsafe { arch::store(self.register(offset), 0, value) }).map(drop)
    }

    #[inline]
    fn register(&self, offset: usize) -> *mut u32 {
        assert!(
            offset < PAGE_SIZE && offset.is_multiple_of(size_of::<u32>()),
            "no register at offset {offset:#x}"
        );
        self.as_ptr().wrapping_add(offset).cast()
    }
}

#[inline]
fn checked(access: arch::Access) -> Result<u32> {
    match access.faulted {
        0 => Ok(access.value as u32),
        _ => Err(Error::Inaccessible),
    }
}
