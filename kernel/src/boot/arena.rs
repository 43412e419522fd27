//! The boot image, and the RAM that the root task is built in.

use super::error::Error;
use super::regions::{large_enough, within, without};
use super::untypeds::ordinary_ram;
use crate::arch::device_tree::memory::MemoryMap;
use crate::arch::entry;
use crate::arch::paging::{WINDOW_SIZE, pointer};
use crate::object::cap::Cap;
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::table::Table;
use core::ops::Range;
use fdt::Fdt;
use rel4_sys::PAGE_SIZE;
use rel4_sys::object::ObjectType;
use rel4_sys::tool::image::{IMAGE_MAGIC, ImageHeader};
use zerocopy::FromBytes;

/// Free RAM of this size is taken for the root task even if a larger region follows, which then
/// stays whole for large untypeds.
const ENOUGH: usize = 512 << 20;

/// The free RAM that the root task's objects are taken from, in whole pages.
pub struct Arena(Range<usize>);

#[allow(unsafe_code)]
impl Arena {
    /// The root task's file, the device tree's bytes, and RAM that holds neither and is not reserved.
    pub fn after_boot_image(
        map: &MemoryMap,
        tree: &Fdt<'_>,
        tree_address: usize,
    ) -> Result<(&'static [u8], &'static [u8], Self), Error> {
        let kernel = entry::kernel_memory();
        let tree_memory = tree_address..tree_address + tree.total_size();
        let bank = within(kernel.end..WINDOW_SIZE, map.ram.iter().cloned()).next();
        let mut end = bank
            .filter(|bank| bank.start == kernel.end)
            .ok_or(Error::Missing)?
            .end;
        if tree_address > kernel.end {
            end = end.min(tree_address);
        }
        let image_bytes = |start: usize, length: usize| {
            // SAFETY: the bytes lie between the kernel and `end`, which the tree says is RAM, in the
            // window. The arena leaves them out, so nothing writes them before the root task runs.
            (length <= end - start)
                .then(|| unsafe { core::slice::from_raw_parts(pointer(start), length) })
        };
        let header = image_bytes(kernel.end, size_of::<ImageHeader>())
            .and_then(|bytes| ImageHeader::read_from_bytes(bytes).ok())
            .filter(|header| header.magic == IMAGE_MAGIC)
            .ok_or(Error::Missing)?;
        let file_start = kernel.end + size_of::<ImageHeader>();
        let file = image_bytes(file_start, header.root_task_length as usize);
        let file = file.ok_or(Error::OutOfMemory)?;
        // SAFETY: `start` found the tree at this address in the window, and the size is from its
        // header. The arena leaves it out as well.
        let tree_bytes =
            unsafe { core::slice::from_raw_parts(pointer(tree_address), tree.total_size()) };

        // The RAM below a high kernel stays free, since the root task may need any page of it.
        let taken = [0..file_start + file.len(), tree_memory];
        let free = (ordinary_ram(map).into_iter())
            .flat_map(|bank| without(bank.start..bank.end.min(WINDOW_SIZE), taken.iter().cloned()))
            .map(|free| free.start.next_multiple_of(PAGE_SIZE)..free.end - free.end % PAGE_SIZE);
        let arena = large_enough(free, ENOUGH).ok_or(Error::OutOfMemory)?;
        Ok((file, tree_bytes, Self(arena)))
    }

    /// The address of the next page to be taken.
    pub fn position(&self) -> usize {
        self.0.start
    }

    /// Zeroed pages that nothing else uses.
    pub fn take(&mut self, size: usize) -> Result<usize, Error> {
        let (start, size) = (self.0.start, size.next_multiple_of(PAGE_SIZE));
        if size > self.0.len() {
            return Err(Error::OutOfMemory);
        }
        self.0.start += size;
        // SAFETY: the arena is free RAM, and hands each page out once.
        unsafe { memory::zero(start..self.0.start) };
        Ok(start)
    }

    pub fn bytes(&mut self, size: usize) -> Result<(usize, &'static mut [u8]), Error> {
        let start = self.take(size)?;
        // SAFETY: the pages are the caller's alone until the root task runs.
        Ok((start, unsafe {
            core::slice::from_raw_parts_mut(pointer(start), size)
        }))
    }

    pub fn object(&mut self, kind: ObjectType, size_argument: u8) -> Result<Cap, Error> {
        let bits = kind.size_bits(size_argument.into());
        let start = self.take(1 << bits)?;
        // SAFETY: the pages are zeroed and unused, and no object needs more than their alignment.
        Ok(unsafe { memory::create(kind, start, bits as u8, false, 0) })
    }

    pub fn table(&mut self) -> Result<Ref<Table>, Error> {
        match self.object(ObjectType::PageTable, 0)? {
            Cap::Table { table, .. } => Ok(table),
            other => unreachable!("asked for a page table and got {other:?}"),
        }
    }
}
