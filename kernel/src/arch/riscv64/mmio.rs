//! Memory-mapped device registers.
#![allow(unsafe_code)]

use super::paging::{WINDOW_SIZE, pointer};
use core::arch::asm;
use core::ops::Range;

/// The registers of one device.
#[derive(Clone, Copy)]
pub struct Registers {
    physical: usize,
    size: usize,
}

impl Registers {
    /// No device. Every access panics.
    pub const NONE: Self = Self {
        physical: 0,
        size: 0,
    };

    /// The device at these physical addresses, if the kernel can reach them.
    ///
    /// # Safety
    /// They belong to a device, and not to RAM.
    pub unsafe fn new(memory: Range<usize>) -> Option<Self> {
        (memory.end <= WINDOW_SIZE).then(|| Self {
            physical: memory.start,
            size: memory.len(),
        })
    }

    pub fn physical(self) -> usize {
        self.physical
    }

    pub fn size(self) -> usize {
        self.size
    }

    #[inline]
    pub fn read<T: Copy>(self, offset: usize) -> T {
        // SAFETY: the register belongs to the device, and callers read integers.
        unsafe { self.register::<T>(offset).read_volatile() }
    }

    #[inline]
    pub fn write<T: Copy>(self, offset: usize, value: T) {
        // SAFETY: the register belongs to the device.
        unsafe { self.register::<T>(offset).write_volatile(value) }
    }

    #[inline]
    fn register<T>(self, offset: usize) -> *mut T {
        assert!(offset < self.size);
        pointer(self.physical + offset)
    }
}

/// Runs device accesses in order with the kernel lock, whose atomics order only memory.
#[inline]
pub fn fenced(accesses: impl FnOnce()) {
    fence();
    accesses();
    fence();
}

/// Orders memory and device accesses with each other, which Rust's fences do not.
#[inline]
pub fn fence() {
    // SAFETY: a fence changes no state.
    unsafe { asm!("fence iorw, iorw", options(nostack)) };
}
