//! The invocations on untyped memory, frames, page tables and ASIDs.

use super::leaf_tables::BeforePageMap;
use super::{
    AsidControl, AsidPool, CNode, Capability, Frame, ObjectType, PageTable, Path, Rights, Untyped,
    VSpace, VmAttributes, invocations,
};
use crate::syscall::FillRange;

impl Untyped {
    invocations! {
        /// `seL4_Untyped_Retype`: makes `count` objects in the slots of `cnode` from `offset` on.
        /// `size_bits` counts only for untypeds and CNodes. In this process's own CNode, each slot
        /// must be a [`Slot`](crate::memory::Slot).
        untyped_retype / untyped_retype_blocking(
            self, kind: ObjectType, size_bits: usize, cnode: CNode, offset: usize, count: usize,
        ) = self, UntypedRetype, [cnode.cptr()], [kind as usize, size_bits, 0, 0, offset, count],
            uses [self, cnode] then FillRange { cnode: cnode.0, first: offset, count };
    }
}

impl Frame {
    invocations! {
        /// `seL4_RISCV_Page_Map`, never executable. The page tables must be there already; see
        /// [`map_tables`](crate::memory::map_tables).
        page_map / page_map_blocking(self, vspace: VSpace, address: usize, rights: Rights) =
            self, PageMap, [vspace.cptr()], [address, rights.bits(), VmAttributes::EXECUTE_NEVER.bits()],
            uses [self, vspace] then BeforePageMap;

        /// `seL4_RISCV_Page_Map`, with these attributes.
        page_map_with / page_map_with_blocking(self, vspace: VSpace, address: usize, rights: Rights, attributes: VmAttributes) =
            self, PageMap, [vspace.cptr()], [address, rights.bits(), attributes.bits()],
            uses [self, vspace] then BeforePageMap;

        /// `seL4_RISCV_Page_Unmap`. [`Mapping::unmap`](crate::memory::Mapping::unmap) is the safe way.
        ///
        /// # Safety
        /// No reference into the page is in use.
        [unsafe] page_unmap / page_unmap_blocking(self) = self, PageUnmap, [], [],
            uses [self];

        /// `seL4_RISCV_Page_GetAddress`: the frame's physical address.
        page_get_address / page_get_address_blocking(self) -> usize = self, PageGetAddress, [], [],
            uses [self], |address| address;
    }
}

impl PageTable {
    invocations! {
        /// `seL4_RISCV_PageTable_Map`: installs this as the first missing table above `address`.
        /// [`map_tables`](crate::memory::map_tables) is the safe way.
        ///
        /// # Safety
        /// The table outlives each [`Mapping`](crate::memory::Mapping) that comes to lie under it,
        /// and in this process `address` is below [`SDK_BASE`](crate::memory::SDK_BASE).
        [unsafe] page_table_map / page_table_map_blocking(self, vspace: VSpace, address: usize) =
            self, PageTableMap, [vspace.cptr()], [address, 0],
            uses [self, vspace];

        /// `seL4_RISCV_PageTable_Unmap`.
        ///
        /// # Safety
        /// No memory under the table is in use.
        [unsafe] page_table_unmap / page_table_unmap_blocking(self) = self, PageTableUnmap, [], [],
            uses [self];
    }
}

impl AsidControl {
    invocations! {
        /// `seL4_RISCV_ASIDControl_MakePool`: makes a pool in `slot` from 4 KiB of untyped memory.
        asid_control_make_pool / asid_control_make_pool_blocking(self, untyped: Untyped, slot: Path) =
            self, AsidControlMakePool, [untyped.cptr(), slot.root.cptr()], [slot.index, slot.depth],
            uses [self, untyped, slot.root] then slot.fill();
    }
}

impl AsidPool {
    invocations! {
        /// `seL4_RISCV_ASIDPool_Assign`: makes a new root table into an address space.
        asid_pool_assign / asid_pool_assign_blocking(self, vspace: VSpace) = self, AsidPoolAssign, [vspace.cptr()], [],
            uses [self, vspace];
    }
}
