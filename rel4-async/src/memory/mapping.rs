//! Owned memory in this address space.

use super::tables::map_small_tables;
use super::{Frames, PAGE_SIZE, Region, SDK_BASE};
use crate::base::slots::{Handle, Key};
use crate::base::task::budget_failure;
use crate::cap::sealed::Sealed;
use crate::cap::{Capability, Frame, OWN_VSPACE};
use crate::{Error, KernelError, Resource, Result};
use core::ops::{Deref, DerefMut};

/// Frames and the addresses for them, not mapped just now. They keep their content.
#[derive(Debug)]
pub struct Unmapped {
    // Before the region, so that the frames are gone when the addresses are used again.
    frames: Frames,
    _region: Option<Region>,
    address: usize,
    length: usize,
}

/// Readable and writable memory, which dereferences to its bytes. Dropping it unmaps and frees it.
///
/// Each 256 KiB from its start lie at consecutive physical addresses.
#[derive(Debug)]
pub struct Mapping(Unmapped);

/// Maps `length` zeroed bytes, rounded up to whole pages, at an address of the SDK's choice.
pub async fn map(length: usize) -> Result<Mapping> {
    budget_failure(map_guarded(length, 0).await).await
}

/// Like [`map`], above `guard` bytes that stay unmapped.
pub async fn map_guarded(length: usize, guard: usize) -> Result<Mapping> {
    let length = whole_pages(length)?;
    map_frames(Frames::new(length / PAGE_SIZE).await?, length, guard).await
}

/// Like [`map`], with all bytes at consecutive physical addresses.
pub async fn map_contiguous(length: usize) -> Result<Mapping> {
    let length = whole_pages(length)?;
    map_frames(Frames::contiguous(length / PAGE_SIZE).await?, length, 0).await
}

async fn map_frames(frames: Frames, length: usize, guard: usize) -> Result<Mapping> {
    let region = Region::new(length, guard).await?;
    Unmapped {
        frames,
        address: region.start(),
        _region: Some(region),
        length,
    }
    .map()
    .await
}

/// Maps `length` zeroed bytes, rounded up to whole pages, at `address`, making page tables as
/// needed. If any of the pages is in use, the error is `DeleteFirst` and nothing stays mapped.
pub async fn map_range(address: usize, length: usize) -> Result<Mapping> {
    budget_failure(map_at(address, length).await).await
}

async fn map_at(address: usize, length: usize) -> Result<Mapping> {
    if address == 0 || !address.is_multiple_of(PAGE_SIZE) {
        return Err(Error::InvalidInput(
            "the address must be a multiple of 4096 above 0",
        ));
    }
    if address.saturating_add(length) > SDK_BASE {
        return Err(Error::InvalidInput(
            "the addresses from SDK_BASE up are the SDK's",
        ));
    }
    let length = whole_pages(length)?;
    let frames = Frames::new(length / PAGE_SIZE).await?;
    map_small_tables(address, length).await?;
    Unmapped {
        frames,
        _region: None,
        address,
        length,
    }
    .map()
    .await
    .map_err(|error| match error {
        // Every table that could be made is there, so a large frame is in the place of one.
        Error::Kernel(KernelError::FailedLookup { .. }) => KernelError::DeleteFirst.into(),
        error => error,
    })
}

fn whole_pages(length: usize) -> Result<usize> {
    if length == 0 {
        return Err(Error::InvalidInput("a mapping has at least one byte"));
    }
    length
        .checked_next_multiple_of(PAGE_SIZE)
        .ok_or(Error::OutOf(Resource::Memory))
}

impl Unmapped {
    /// Maps the frames again, where they were: one `page_map` for each. An error frees them.
    #[inline]
    pub async fn map(self) -> Result<Mapping> {
        // SAFETY: the frames of an `Unmapped` are not mapped.
        unsafe { self.frames.map(OWN_VSPACE, self.address) }.await?;
        Ok(Mapping(self))
    }

    /// The address of the first byte.
    pub fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn into_frames(self) -> Frames {
        self.frames
    }
}

impl Mapping {
    /// Unmaps the frames and keeps them: one `page_unmap` for each.
    #[inline]
    pub async fn unmap(self) -> Result<Unmapped> {
        // SAFETY: each reference into the pages borrows `self`, which this consumes.
        unsafe { self.0.frames.unmap() }.await?;
        Ok(self.0)
    }

    /// The address of the first byte.
    pub fn address(&self) -> usize {
        self.0.address
    }

    /// The physical address of the byte at `offset`, for a device's DMA.
    pub async fn physical_address(&self, offset: usize) -> Result<usize> {
        if offset >= self.0.length {
            let outside = Error::InvalidInput("the offset lies outside the mapping");
            return budget_failure(Err(outside)).await;
        }
        // SAFETY: the handle stays here. With its key, the slot is pinned while the request is queued,
        // also if this future is leaked and the mapping then dropped.
        let frame = unsafe {
            let slot = self.frames().get(offset / PAGE_SIZE).cptr();
            Frame::from_handle(Handle::new(
                slot,
                Key::of_content(slot).ok_or(Error::Stale)?,
            ))
        };
        Ok(frame.page_get_address().await? + offset % PAGE_SIZE)
    }

    pub(crate) fn frames(&self) -> &Frames {
        &self.0.frames
    }
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped for as long as `self` lives, and only `self` names the frames.
        unsafe { core::slice::from_raw_parts(self.0.address as *const u8, self.0.length) }
    }
}

impl DerefMut for Mapping {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are mapped for as long as `self` lives, which is borrowed exclusively and
        // alone names the frames.
        unsafe { core::slice::from_raw_parts_mut(self.0.address as *mut u8, self.0.length) }
    }
}
