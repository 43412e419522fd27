//! Gives the root task slots in proportion to its memory, and its slot table, before there is an allocator.

use crate::base::slots::{self, Entry};
use crate::cap::leaf_tables::SPAN;
use crate::cap::{
    CNode, Capability, Frame, INITIAL_TCB, OWN_CNODE, OWN_VSPACE, ObjectType, PageTable, Path,
    Rights, Spaces, cnode_guard,
};
use crate::syscall::Invocation;
use crate::{Error, KernelError, Resource, Result, memory};
use core::ops::Range;
use rel4_sys::boot_info::{BootInfo, MAX_UNTYPEDS, slot};
use rel4_sys::label::Label;
use rel4_sys::object::MAX_UNTYPED_BITS;

/// The slots that the root has beside those for its memory.
const SPARE_SLOTS: usize = 1 << 15;

/// What the kernel has given the root task, less what has been used.
struct Boot {
    /// Each one's slot and size in bits. Halving leaves at most one more of each size.
    untypeds: heapless::Vec<(usize, usize), { MAX_UNTYPEDS + MAX_UNTYPED_BITS }>,
    empty: Range<usize>,
}

/// # Safety
/// `boot_info` is the kernel's, and nothing has used its slots or untypeds.
pub unsafe fn set_up(boot_info: &BootInfo) -> Result<()> {
    let ram = (boot_info.untyped.range().zip(&boot_info.untyped_list))
        .filter(|(_, untyped)| untyped.is_device == 0);
    let mut boot = Boot {
        untypeds: (ram.map(|(slot, untyped)| (slot, untyped.size_bits.into()))).collect(),
        empty: boot_info.empty.range(),
    };
    let bytes = boot.untypeds.iter().map(|(_, bits)| 1 << bits).sum();
    let count = boot.empty.start + slots::needed_for(bytes, SPARE_SLOTS);
    // SAFETY: the caller gives all slots and untypeds to `boot`, and what is left goes to the allocator.
    unsafe {
        boot.map_table(count * size_of::<Entry>())?;
        if count > boot.empty.end {
            boot.move_to_larger_cnode(count.next_power_of_two().ilog2() as usize, boot_info)?;
        }
        slots::set_length(count);
        memory::set_up(boot.empty.start..count, boot.untypeds.into_iter());
    }
    Ok(())
}

/// # Safety
/// As for [`Path::new`].
unsafe fn path(cnode: CNode, slot: usize) -> Path {
    // SAFETY: the caller's promise is the same.
    unsafe { Path::new(cnode, slot, usize::BITS as u8) }
}

impl Boot {
    fn take_slot(&mut self) -> Result<usize> {
        self.empty.next().ok_or(Error::OutOf(Resource::Slots))
    }

    /// # Safety
    /// Nothing else uses the slots and untypeds, and no other thread runs.
    unsafe fn retype(
        &mut self,
        untyped: usize,
        kind: ObjectType,
        argument: usize,
    ) -> Result<usize> {
        let slot = self.take_slot()?;
        let words = [kind as usize, argument, 0, 0, slot, 1];
        // SAFETY: the slot is empty, and has no handles.
        unsafe { Invocation::new(untyped, Label::UntypedRetype, [slot::CNODE], words) }.trap()?;
        Ok(slot)
    }

    /// Makes an object for good, from the smallest untyped that can hold it.
    ///
    /// # Safety
    /// Nothing else uses the slots and untypeds, and no other thread runs.
    unsafe fn make<T: Capability>(&mut self, kind: ObjectType, argument: usize) -> Result<T> {
        let wanted = kind.size_bits(argument);
        let smallest = (0..self.untypeds.len())
            .filter(|&index| self.untypeds[index].1 >= wanted)
            .min_by_key(|&index| self.untypeds[index].1)
            .ok_or(Error::OutOf(Resource::Memory))?;
        let (mut untyped, bits) = self.untypeds.swap_remove(smallest);
        // SAFETY: the untypeds are unused, and the new object is the caller's alone.
        unsafe {
            for half in (wanted..bits).rev() {
                let other = self.retype(untyped, ObjectType::Untyped, half)?;
                (self.untypeds.push((other, half))).expect("there is room for each size");
                untyped = self.retype(untyped, ObjectType::Untyped, half)?;
            }
            Ok(T::from_cptr(self.retype(untyped, kind, argument)?))
        }
    }

    /// # Safety
    /// Nothing else uses the slots and untypeds, and no other thread runs.
    unsafe fn map_table(&mut self, bytes: usize) -> Result<()> {
        for address in (slots::ADDRESS..slots::ADDRESS + bytes).step_by(SPAN) {
            // SAFETY: the objects stay for good, at addresses that are set aside for them.
            unsafe {
                let frame: Frame = self.make(ObjectType::MegaPage, 0)?;
                let map = || frame.page_map_blocking(OWN_VSPACE, address, Rights::READ_WRITE);
                if let Err(Error::Kernel(KernelError::FailedLookup { .. })) = map() {
                    let table: PageTable = self.make(ObjectType::PageTable, 0)?;
                    table.page_table_map_blocking(OWN_VSPACE, address)?;
                }
                map()?;
            }
        }
        Ok(())
    }

    /// Each capability keeps its number, but those of the image stay in the kernel's CNode.
    ///
    /// # Safety
    /// Nothing else uses the slots and untypeds, and no other thread runs.
    unsafe fn move_to_larger_cnode(&mut self, bits: usize, boot_info: &BootInfo) -> Result<()> {
        let (all, guard) = (Rights::all(), cnode_guard(0, usize::BITS as usize - bits));
        // SAFETY: no handle is in use but those of the fixed slots, which name the same objects after
        // this. The thread keeps its address space, and the old CNode keeps itself alive.
        unsafe {
            let cnode: CNode = self.make(ObjectType::CNode, bits)?;
            let new = CNode::from_cptr(self.take_slot()?);
            (new.path()).cnode_mint_blocking(cnode.path(), all, guard)?;
            let old = CNode::from_cptr(self.take_slot()?);
            path(new, old.cptr()).cnode_copy_blocking(OWN_CNODE.path(), all)?;
            path(new, slot::CNODE).cnode_copy_blocking(new.path(), all)?;
            INITIAL_TCB.tcb_set_space_blocking(Spaces {
                fault_endpoint: 0,
                cspace: new,
                cspace_guard: 0,
                vspace: OWN_VSPACE,
            })?;
            let image = [boot_info.image_frames, boot_info.image_paging].map(|own| own.range());
            let stays =
                |slot: &usize| *slot == slot::CNODE || image.iter().any(|own| own.contains(slot));
            for slot in (1..old.cptr()).filter(|slot| !stays(slot)) {
                match path(OWN_CNODE, slot).cnode_move_blocking(path(old, slot)) {
                    // The slot is empty.
                    Err(Error::Kernel(KernelError::FailedLookup { .. })) => {}
                    moved => moved?,
                }
            }
        }
        Ok(())
    }
}
