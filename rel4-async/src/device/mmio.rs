//! A mapped page of registers.
#![allow(unsafe_code)]

use crate::Result;
use crate::cap::{Frame, OWN_VSPACE, Rights};
use crate::memory::{PAGE_SIZE, Region, Slot};

/// A 4 KiB frame that a device or another process can change too, mapped for volatile access.
#[derive(Debug)]
pub struct Mmio {
    // Before the region, so that the page is gone when its address is used again.
    _copy: Slot,
    region: Region,
}

impl Mmio {
    /// Maps a copy of the capability, until this is dropped.
    pub async fn map(frame: Frame) -> Result<Self> {
        let region = Region::new(PAGE_SIZE, 0).await?;
        let copy = Slot::copy(frame, Rights::READ_WRITE).await?;
        Frame(copy.cptr())
            .page_map(OWN_VSPACE, region.start(), Rights::READ_WRITE)
            .await?;
        Ok(Self {
            _copy: copy,
            region,
        })
    }

    /// The start of the page, for a driver crate.
    pub fn as_ptr(&self) -> *mut u8 {
        self.region.start() as *mut u8
    }

    /// Reads the register at `offset`.
    ///
    /// # Panics
    /// If `offset` is not a multiple of 4 within the page.
    #[inline]
    pub fn read(&self, offset: usize) -> u32 {
        // SAFETY: the register lies in the mapped page, to which no reference exists.
        unsafe { self.register(offset).read_volatile() }
    }

    /// Writes the register at `offset`. It panics as [`read`](Self::read) does.
    #[inline]
    pub fn write(&self, offset: usize, value: u32) {
        // SAFETY: as in `read`.
        unsafe { self.register(offset).write_volatile(value) }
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
