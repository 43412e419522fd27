//! What the root task is given at start.

use core::ops::Range;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

// The earlier path.
#[doc(hidden)]
pub use crate::extension::CHUNK_EXTENSIONS;

/// The slots of the root task's initial capabilities.
pub mod slot {
    /// Its thread.
    pub const TCB: usize = 1;
    /// Its CNode.
    pub const CNODE: usize = 2;
    /// Its address space.
    pub const VSPACE: usize = 3;
    /// IRQ control.
    pub const IRQ_CONTROL: usize = 4;
    /// ASID control.
    pub const ASID_CONTROL: usize = 5;
    /// The pool that holds its ASID.
    pub const ASID_POOL: usize = 6;
    /// The frame of [`BootInfo`](super::BootInfo).
    pub const BOOT_INFO: usize = 9;
    /// The frame of its IPC buffer.
    pub const IPC_BUFFER: usize = 10;
    /// Domain control.
    pub const DOMAIN: usize = 11;
    /// The first slot that has no fixed meaning.
    pub const FIRST_DYNAMIC: usize = 16;
}

/// The length of the untyped list.
pub const MAX_UNTYPEDS: usize = 230;

/// `seL4_SlotRegion`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SlotRegion {
    /// The first slot.
    pub start: usize,
    /// One past the last.
    pub end: usize,
}

impl SlotRegion {
    /// The slots.
    pub const fn range(self) -> Range<usize> {
        self.start..self.end
    }
}

/// `seL4_UntypedDesc`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct UntypedInfo {
    /// The physical address.
    pub address: usize,
    /// The size, as a power of two.
    pub size_bits: u8,
    /// 1 for device memory.
    pub is_device: u8,
    /// Zero.
    pub padding: [u8; 6],
}

/// `seL4_BootInfo`. The extra chunks start one page after it.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BootInfo {
    /// Bytes of extra chunks.
    pub extra_length: usize,
    /// Always 0.
    pub node_id: usize,
    /// The number of cores.
    pub node_count: usize,
    /// Always 0.
    pub iommu_levels: usize,
    /// The address of the initial thread's IPC buffer.
    pub ipc_buffer: usize,
    /// Free slots.
    pub empty: SlotRegion,
    /// Always empty.
    pub shared_frames: SlotRegion,
    /// The image's frames, by rising address.
    pub image_frames: SlotRegion,
    /// The image's page tables, upper level first.
    pub image_paging: SlotRegion,
    /// Always empty.
    pub io_spaces: SlotRegion,
    /// The frames of the extra chunks.
    pub extra_frames: SlotRegion,
    /// The size of the root CNode, as a power of two.
    pub cnode_bits: usize,
    /// Always 0.
    pub domain: usize,
    /// The slots of the untyped capabilities.
    pub untyped: SlotRegion,
    /// What each of those slots holds.
    pub untyped_list: [UntypedInfo; MAX_UNTYPEDS],
}

const _: () = assert!(size_of::<BootInfo>() == 3848);
const _: () = assert!(core::mem::offset_of!(BootInfo, untyped) == 152);

/// `seL4_BootInfoHeader`: the start of an extra chunk.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ChunkHeader {
    /// What the chunk holds.
    pub id: usize,
    /// Its length in bytes, this header included.
    pub length: usize,
}

/// The chunk that holds the flattened device tree.
pub const CHUNK_DEVICE_TREE: usize = 6;

/// The content of the first chunk with this ID.
pub fn find_chunk(mut extra: &[u8], id: usize) -> Option<&[u8]> {
    loop {
        let (header, _) = ChunkHeader::read_from_prefix(extra).ok()?;
        let content = extra.get(size_of::<ChunkHeader>()..header.length)?;
        if header.id == id {
            return Some(content);
        }
        extra = &extra[header.length..];
    }
}
