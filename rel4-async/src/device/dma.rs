//! Memory that a device reads and writes.
#![allow(unsafe_code)]

use crate::base::task::budget_failure;
use crate::memory::{self, Mapping, PAGE_SIZE};
use crate::{Error, Result};
use alloc::sync::Arc;
use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const MAX_BYTES: usize = 64 << 20;
const MAX_ALLOCATIONS: usize = 256;
/// The low bits of [`Entry::pages`] that hold the count.
const COUNT_BITS: u32 = 20;

/// Where an allocation lies. virtio's `Hal` is given only a virtual address, and looks it up here.
struct Entry {
    /// The number of the first page and the count of pages, or 0 if the entry is free. They share a
    /// word, so that a reader never combines two allocations.
    pages: AtomicUsize,
    physical: AtomicUsize,
}

static ENTRIES: [Entry; MAX_ALLOCATIONS] = [const {
    Entry {
        pages: AtomicUsize::new(0),
        physical: AtomicUsize::new(0),
    }
}; _];

/// The physical address of a byte, if it lies in a [`DmaBuffer`]. The caller must keep that buffer alive.
#[inline]
pub(super) fn physical_address(address: usize) -> Option<usize> {
    ENTRIES.iter().find_map(|entry| {
        let pages = entry.pages.load(Relaxed);
        let offset = address.wrapping_sub((pages >> COUNT_BITS) * PAGE_SIZE);
        // Whatever gave the buffer to this thread has ordered both loads after the stores.
        (offset / PAGE_SIZE < pages % (1 << COUNT_BITS))
            .then(|| entry.physical.load(Relaxed) + offset)
    })
}

struct Allocation {
    entry: &'static Entry,
    _mapping: Mapping,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // Release pairs with the next claim, whose store to `physical` must be the later one.
        self.entry.pages.store(0, Release);
    }
}

/// Bytes at consecutive physical addresses, for a device's DMA. It dereferences to them.
///
/// A [`virtio::Queue`](super::virtio::Queue) owns a buffer while the device uses it. With any other
/// device the driver must see to that: from giving the device the address until the device is done
/// or reset, keep the buffer and reach it only through [`as_raw`](Self::as_raw).
pub struct DmaBuffer {
    address: usize,
    length: usize,
    physical: usize,
    allocation: Arc<Allocation>,
}

impl DmaBuffer {
    /// Makes `length` zeroed bytes, at most 64 MiB, at the start of a page. They take a power of two of
    /// pages from this process's memory.
    ///
    /// A process can have 256 allocations, so make one and [split](Self::split_to) it into small buffers.
    pub async fn new(length: usize) -> Result<Self> {
        budget_failure(Self::allocate(length).await).await
    }

    async fn allocate(length: usize) -> Result<Self> {
        if !(1..=MAX_BYTES).contains(&length) {
            return Err(Error::InvalidInput(
                "a DMA buffer has from 1 byte to 64 MiB",
            ));
        }
        let mapping = memory::map_contiguous(length).await?;
        let (address, physical) = (mapping.address(), mapping.physical_address(0).await?);
        let pages = ((address / PAGE_SIZE) << COUNT_BITS) | length.div_ceil(PAGE_SIZE);
        let claim =
            |entry: &&Entry| (entry.pages.compare_exchange(0, pages, Acquire, Relaxed)).is_ok();
        let entry = ENTRIES.iter().find(claim).ok_or(Error::InvalidInput(
            "a process has at most 256 DMA allocations: make a large one, and split it with `split_to`",
        ))?;
        entry.physical.store(physical, Relaxed);
        Ok(Self {
            address,
            length,
            physical,
            allocation: Arc::new(Allocation {
                entry,
                _mapping: mapping,
            }),
        })
    }

    /// The address at which a device finds the first byte.
    #[inline]
    pub fn physical_address(&self) -> usize {
        self.physical
    }

    /// Takes the first `length` bytes, as a buffer of their own. The memory is freed with its last part.
    ///
    /// # Panics
    /// If it has fewer.
    #[must_use]
    #[track_caller]
    pub fn split_to(&mut self, length: usize) -> Self {
        assert!(
            length <= self.length,
            "the DMA buffer has fewer than {length} bytes"
        );
        let front = Self {
            length,
            allocation: self.allocation.clone(),
            ..*self
        };
        self.address += length;
        self.physical += length;
        self.length -= length;
        front
    }

    /// The bytes in place, for volatile access while the device has them too.
    #[inline]
    pub fn as_raw(&self) -> NonNull<[u8]> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(self.address));
        NonNull::slice_from_raw_parts(start.expect("mappings lie above 0"), self.length)
    }
}

impl Deref for DmaBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `allocation` keeps the bytes mapped, and never reads or writes them itself. The parts
        // of one allocation do not overlap.
        unsafe { self.as_raw().as_ref() }
    }
}

impl DerefMut for DmaBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: `allocation` keeps the bytes mapped, and never reads or writes them itself. The parts
        // of one allocation do not overlap, and this one is borrowed exclusively.
        unsafe { self.as_raw().as_mut() }
    }
}

impl fmt::Debug for DmaBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "DmaBuffer({} bytes at {:#x})",
            self.length, self.physical
        )
    }
}
