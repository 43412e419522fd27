//! The memory that the device reads and writes: one arena, handed out once and never freed.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use rel4::memory::{self, PAGE_SIZE};
use virtio_drivers::{BufferDirection, Hal, PhysAddr};

/// A mapping is physically contiguous in runs of this size.
const RUN: usize = 256 << 10;
const RUNS: usize = 5;

static START: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);
static PHYSICAL: [AtomicUsize; RUNS] = [const { AtomicUsize::new(0) }; _];

/// Maps the arena, once in a process.
pub async fn set_up() -> rel4::Result<()> {
    let arena = memory::map(RUNS * RUN).await?;
    if (START.compare_exchange(0, arena.address(), Relaxed, Relaxed)).is_err() {
        return Err(rel4::Error::InvalidInput("a process runs one stack"));
    }
    let arena = core::mem::ManuallyDrop::new(arena);
    for (run, physical) in PHYSICAL.iter().enumerate() {
        physical.store(arena.physical_address(run * RUN).await?, Relaxed);
    }
    Ok(())
}

/// Zeroed bytes at consecutive physical addresses.
pub fn take(length: usize) -> &'static mut [u8] {
    // First, so that the sums below cannot wrap.
    assert!((1..=RUN).contains(&length));
    let (start, offset) = (START.load(Relaxed), USED.fetch_add(length, Relaxed));
    let last_run = (offset + length - 1) / RUN;
    assert!(start != 0 && last_run == offset / RUN && last_run < RUNS);
    // SAFETY: the assertions keep the bytes within the arena, which `set_up` never unmaps. `USED` only
    // grows, so no other call is given them.
    unsafe { core::slice::from_raw_parts_mut((start + offset) as *mut u8, length) }
}

fn physical(bytes: NonNull<[u8]>) -> PhysAddr {
    let offset = bytes.addr().get() - START.load(Relaxed);
    (PHYSICAL[offset / RUN].load(Relaxed) + offset % RUN) as PhysAddr
}

pub enum Arena {}

// SAFETY: `take` gives zeroed, contiguous and unaliased memory, and `dma_alloc` checks its alignment.
// `share` needs no copy, since the driver submits only buffers from `take`.
unsafe impl Hal for Arena {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let bytes = NonNull::from(take(pages * PAGE_SIZE));
        assert!(bytes.addr().get().is_multiple_of(PAGE_SIZE));
        (physical(bytes), bytes.cast())
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(_: PhysAddr, _: usize) -> NonNull<u8> {
        unreachable!("only the PCI transport maps registers")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        physical(buffer)
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}
