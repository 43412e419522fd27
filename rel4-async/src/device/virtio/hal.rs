//! The memory of `virtio-drivers`.
#![allow(unsafe_code)]

use crate::device::DmaBuffer;
use crate::device::dma::physical_address;
use crate::memory::PAGE_SIZE;
use crate::sync::Lock;
use crate::syscall::blocking;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ptr::NonNull;
use virtio_drivers::{BufferDirection, PhysAddr};

/// Small bounce buffers are cut from allocations of this size.
const BOUNCE_ALLOCATION: usize = 64 << 10;
const SMALLEST_BOUNCE: usize = 64;

struct Buffers {
    /// What the crate has been given, by physical address.
    lent: BTreeMap<PhysAddr, DmaBuffer>,
    /// Bounce buffers that are not in use, by their size, which is a power of two.
    spare: BTreeMap<usize, Vec<DmaBuffer>>,
}

static BUFFERS: Lock<Buffers> = Lock::new(Buffers {
    lent: BTreeMap::new(),
    spare: BTreeMap::new(),
});

fn lend(buffer: DmaBuffer) -> PhysAddr {
    let address = buffer.physical_address() as PhysAddr;
    BUFFERS.with(|buffers| buffers.lent.insert(address, buffer));
    address
}

fn take_back(address: PhysAddr) -> DmaBuffer {
    let buffer = BUFFERS.with(|buffers| buffers.lent.remove(&address));
    buffer.expect("the crate gives back only what it was given")
}

fn keep_spare(buffer: DmaBuffer) {
    BUFFERS.with(|buffers| buffers.spare.entry(buffer.len()).or_default().push(buffer));
}

#[cold]
fn share_copy(bytes: &[u8]) -> PhysAddr {
    let size = bytes.len().next_power_of_two().max(SMALLEST_BOUNCE);
    let spare = BUFFERS.with(|buffers| buffers.spare.get_mut(&size)?.pop());
    let mut bounce = spare.unwrap_or_else(|| {
        let allocation = blocking(DmaBuffer::new(size.max(BOUNCE_ALLOCATION)));
        let mut rest = allocation.expect("there is memory for a bounce buffer");
        while rest.len() > size {
            keep_spare(rest.split_to(size));
        }
        rest
    });
    // Also if the device is to write, since it may write only a part.
    bounce[..bytes.len()].copy_from_slice(bytes);
    lend(bounce)
}

/// The `Hal` of the crate `virtio-drivers`.
///
/// The device reaches bytes in a [`DmaBuffer`] directly. Any others are copied through a bounce buffer,
/// which is kept for later requests. The trait allows no error there, so it panics if memory runs out.
#[derive(Debug)]
pub struct Hal(());

// SAFETY: `dma_alloc` gives a new `DmaBuffer`, which is zeroed and starts at a page. `BUFFERS` keeps it
// and does not touch it until `dma_dealloc`. `mmio_phys_to_virt` returns no pointer.
unsafe impl virtio_drivers::Hal for Hal {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        match blocking(DmaBuffer::new(pages.saturating_mul(PAGE_SIZE))) {
            Ok(buffer) => {
                let start = buffer.as_raw().cast();
                (lend(buffer), start)
            }
            // The crate takes this address for a failure.
            Err(_) => (0, NonNull::dangling()),
        }
    }

    unsafe fn dma_dealloc(address: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        drop(take_back(address));
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        panic!("the PCI transport is not supported")
    }

    #[inline]
    unsafe fn share(bytes: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        match physical_address(bytes.addr().get()) {
            Some(address) => address as PhysAddr,
            // SAFETY: the caller says that the bytes are valid, and that no other thread uses them.
            None => share_copy(unsafe { bytes.as_ref() }),
        }
    }

    #[inline]
    unsafe fn unshare(address: PhysAddr, mut bytes: NonNull<[u8]>, direction: BufferDirection) {
        if physical_address(bytes.addr().get()).is_none() {
            let bounce = take_back(address);
            if direction != BufferDirection::DriverToDevice {
                // SAFETY: the caller says that the bytes are valid and that no other thread uses them,
                // and has lent them for writing.
                unsafe { bytes.as_mut() }.copy_from_slice(&bounce[..bytes.len()]);
            }
            keep_spare(bounce);
        }
    }
}
