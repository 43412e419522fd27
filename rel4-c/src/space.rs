//! A ring's slots, kernel objects and addresses.
//!
//! Its GiB holds, in order: its tables, a window of private memory for each channel, and the spans in
//! which the broker maps channels. Slots and frames are taken in order and kept until the ring ends,
//! since untyped memory cannot be given back in parts.
#![allow(unsafe_code)]

use crate::config::{ADDRESS_BYTES, Config, MAX_CHANNELS};
use crate::error::{Error, Result, require};
use crate::kernel::{DEPTH, Kernel};
use core::ops::Range;
use core::{ptr, slice};
use rel4_sys::PAGE_SIZE;
use rel4_sys::label::{Abi, Label};
use rel4_sys::object::{ObjectType, RETYPE_FAN_OUT, Rights, VmAttributes};
use rel4_sys::protocol::channel::Bitmap;

/// What one leaf page table covers.
const SPAN: usize = 2 << 20;
const SPANS: usize = ADDRESS_BYTES / SPAN;
/// The largest configuration needs half of this.
const TABLES_BYTES: usize = 16 << 20;
pub(crate) const WINDOW_BYTES: usize = 256 << 10;
const FIRST_SHARED_SPAN: usize = (TABLES_BYTES + MAX_CHANNELS * WINDOW_BYTES) / SPAN;

pub struct Space {
    pub kernel: Kernel,
    config: Config,
    used_slots: usize,
    /// The end of the tables so far.
    top: usize,
    has_page_table: [bool; SPANS],
    free_spans: Bitmap<[u64; SPANS / 64]>,
    /// How many pages of each window are mapped.
    window_pages: [u8; MAX_CHANNELS],
}

/// Zeroed frames at consecutive addresses, in consecutive slots.
pub struct Pages {
    pub start: *mut u8,
    pub first_frame: usize,
}

impl Space {
    /// # Safety
    /// The configuration has been checked, and is as its fields say.
    pub unsafe fn new(config: Config, abi: Abi) -> Self {
        let mut free_spans = Bitmap::new([0; _]);
        free_spans.give(FIRST_SHARED_SPAN..SPANS);
        Self {
            // SAFETY: the caller vouches for the IPC buffer.
            kernel: unsafe { Kernel::new(config.ipc_buffer.cast(), config.tcb, abi) },
            config,
            used_slots: 0,
            top: config.address,
            has_page_table: [false; _],
            free_spans,
            window_pages: [0; _],
        }
    }

    /// Checks that the CNode resolves addresses as the thread does, by looking its own slot up in it.
    pub fn check_cnode(&self) -> Result {
        let cnode = self.config.cnode;
        let words = [cnode, DEPTH, cnode, DEPTH, 0];
        // SAFETY: a copy of a slot onto itself always fails, so nothing changes.
        let copied = unsafe {
            self.kernel
                .invoke(cnode, Label::CNodeCopy, &[cnode], &words)
        };
        require(copied == Err(Error::DeleteFirst), Error::ConfigCnode)
    }

    /// Takes `count` empty slots if `fill` succeeds with the first, and returns that.
    pub fn take_slots(
        &mut self,
        count: usize,
        fill: impl FnOnce(usize) -> Result,
    ) -> Result<usize> {
        require(
            count <= self.config.slots - self.used_slots,
            Error::OutOfSlots,
        )?;
        let first = self.config.first_slot.wrapping_add(self.used_slots);
        fill(first).map_err(|error| match error {
            Error::DeleteFirst | Error::RangeError | Error::FailedLookup => Error::ConfigSlots,
            error => error,
        })?;
        self.used_slots += count;
        Ok(first)
    }

    /// Takes slots for the broker to fill. They must be empty, since the ring later deletes what is in them.
    pub fn take_empty_slots(&mut self, count: usize) -> Result<usize> {
        let kernel = self.kernel;
        self.take_slots(count, |first| {
            let is_empty = |n| kernel.is_empty(first.wrapping_add(n));
            require((0..count).all(is_empty), Error::ConfigSlots)
        })
    }

    /// Makes objects in consecutive slots, and returns the first.
    pub fn make(&mut self, kind: ObjectType, count: usize) -> Result<usize> {
        let (kernel, Config { untyped, cnode, .. }) = (self.kernel, self.config);
        let first = self.take_slots(0, |_| Ok(()))?;
        for done in (0..count).step_by(RETYPE_FAN_OUT) {
            let count = RETYPE_FAN_OUT.min(count - done);
            self.take_slots(count, |slot| {
                let words = [kernel.object_number(kind), 0, 0, 0, slot, count];
                // SAFETY: a retype takes only memory that no object has.
                unsafe { kernel.invoke(untyped, Label::UntypedRetype, &[cnode], &words) }
            })
            .map_err(|error| match (error, kind) {
                (Error::NotEnoughMemory, _) => Error::OutOfMemory,
                // The kernel does not know the type.
                (Error::InvalidArgument, ObjectType::Operation) => Error::OldKernel,
                // A device's memory makes only frames, and the ring's first object is a page table.
                (Error::InvalidArgument, _) => Error::ConfigUntyped,
                _ => error,
            })?;
        }
        Ok(first)
    }

    fn add_page_table(&mut self, address: usize) -> Result {
        let (table, vspace) = (self.make(ObjectType::PageTable, 1)?, self.config.vspace);
        // SAFETY: the kernel puts a table only where there is none.
        let mapped =
            unsafe { (self.kernel).invoke(table, Label::PageTableMap, &[vspace], &[address, 0]) };
        mapped.map_err(|error| match error {
            Error::InvalidCapability | Error::FailedLookup => Error::ConfigVspace,
            // If the GiB had a table already, the one for the middle level has become the first leaf.
            _ => Error::ConfigAddress,
        })
    }

    fn cover(&mut self, addresses: Range<usize>) -> Result {
        let base = self.config.address;
        for span in (addresses.start - base) / SPAN..(addresses.end - base).div_ceil(SPAN) {
            if !self.has_page_table[span] {
                if span == 0 {
                    self.add_page_table(base)?;
                }
                self.add_page_table(base + span * SPAN)?;
                self.has_page_table[span] = true;
            }
        }
        Ok(())
    }

    fn map_frame(&self, frame: usize, address: usize) -> Result {
        let words = [
            address,
            Rights::READ_WRITE.bits(),
            VmAttributes::EXECUTE_NEVER.bits(),
        ];
        // SAFETY: the addresses are the ring's alone, and each caller maps a page of them once.
        unsafe { (self.kernel).invoke(frame, Label::PageMap, &[self.config.vspace], &words) }
    }

    fn map(&mut self, address: usize, pages: usize) -> Result<usize> {
        self.cover(address..address + pages * PAGE_SIZE)?;
        let first = self.make(ObjectType::Page, pages)?;
        (0..pages).try_for_each(|page| self.map_frame(first + page, address + page * PAGE_SIZE))?;
        Ok(first)
    }

    /// Addresses among the tables, with page tables and no frames.
    pub fn reserve(&mut self, pages: usize) -> Result<usize> {
        let addresses = self.top..self.top + pages * PAGE_SIZE;
        assert!(addresses.end <= self.config.address + TABLES_BYTES);
        self.cover(addresses.clone())?;
        self.top = addresses.end;
        Ok(addresses.start)
    }

    /// New pages among the tables.
    pub fn pages(&mut self, pages: usize) -> Result<Pages> {
        let address = self.reserve(pages)?;
        Ok(Pages {
            first_frame: self.map(address, pages)?,
            start: ptr::with_exposed_provenance_mut(address),
        })
    }

    /// A table that lasts until [`clear`](Self::clear).
    pub fn table<T>(
        &mut self,
        count: usize,
        item: impl FnMut(usize) -> T,
    ) -> Result<&'static mut [T]> {
        let mut next = self
            .pages((count * size_of::<T>()).div_ceil(PAGE_SIZE))?
            .start;
        // SAFETY: the pages are new and large enough, and only `clear` unmaps them.
        Ok(unsafe { carve(&mut next, count, item) })
    }

    /// The window of the channel at this position, with at least `bytes` mapped.
    pub fn window(&mut self, position: usize, bytes: usize) -> Result<*mut u8> {
        assert!(bytes <= WINDOW_BYTES);
        let start = self.config.address + TABLES_BYTES + position * WINDOW_BYTES;
        // One at a time, so that a failure leaves the count right.
        for page in usize::from(self.window_pages[position])..bytes.div_ceil(PAGE_SIZE) {
            self.map(start + page * PAGE_SIZE, 1)?;
            self.window_pages[position] += 1;
        }
        Ok(ptr::with_exposed_provenance_mut(start))
    }

    /// Addresses with page tables, for the broker to map a channel at.
    pub fn take_spans(&mut self, bytes: usize) -> Result<Range<usize>> {
        let count = bytes.div_ceil(SPAN);
        let first = self.free_spans.take(count).ok_or(Error::OutOfChannels)?;
        let start = self.config.address + first * SPAN;
        let addresses = start..start + count * SPAN;
        (self.cover(addresses.clone())).inspect_err(|_| self.give_spans(addresses.clone()))?;
        Ok(addresses)
    }

    /// Takes back such addresses, at which nothing is mapped any more.
    pub fn give_spans(&mut self, addresses: Range<usize>) {
        let span = |address| (address - self.config.address) / SPAN;
        self.free_spans
            .give(span(addresses.start)..span(addresses.end));
    }

    /// # Safety
    /// The slot holds no frame or page table that is in use.
    pub unsafe fn delete(&self, slot: usize) {
        // SAFETY: the caller's promise. It fails only for a slot that does not exist.
        _ = unsafe {
            (self.kernel).invoke(self.config.cnode, Label::CNodeDelete, &[], &[slot, DEPTH])
        };
    }

    /// Destroys every object. That also unbinds the notification and removes the syscall buffer.
    ///
    /// # Safety
    /// No memory of this space is used again, and `self` does not lie in it.
    pub unsafe fn clear(self) {
        for slot in (0..self.used_slots).rev() {
            let slot = self.config.first_slot.wrapping_add(slot);
            // SAFETY: the caller has given up the memory. The kernel and peers hold copies, which
            // only a revoke removes.
            unsafe {
                _ = (self.kernel).invoke(
                    self.config.cnode,
                    Label::CNodeRevoke,
                    &[],
                    &[slot, DEPTH],
                );
                self.delete(slot);
            }
        }
    }
}

/// Makes a table at `next`, and moves that past it.
///
/// # Safety
/// `next` is aligned for `T`, and has room for the table. Nothing else uses that memory while the table
/// is in use.
pub unsafe fn carve<T>(
    next: &mut *mut u8,
    count: usize,
    mut item: impl FnMut(usize) -> T,
) -> &'static mut [T] {
    let start = next.cast::<T>();
    // SAFETY: the caller vouches for the memory, and each item is written before the slice exists.
    unsafe {
        (0..count).for_each(|index| start.add(index).write(item(index)));
        *next = start.add(count).cast();
        slice::from_raw_parts_mut(start, count)
    }
}
