//! The boot image: the kernel's memory padded to a page, an [`ImageHeader`], the root task's ELF.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The first bytes of an [`ImageHeader`].
pub const IMAGE_MAGIC: [u8; 8] = *b"rel4boot";

/// Tells the kernel how much follows it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ImageHeader {
    /// [`IMAGE_MAGIC`].
    pub magic: [u8; 8],
    /// The length of the root task's ELF file.
    pub root_task_length: u64,
}

/// The word that makes QEMU's test device end the machine with this status.
pub const fn exit_command(status: u8) -> u32 {
    match status {
        0 => 0x5555,
        _ => (status as u32) << 16 | 0x3333,
    }
}
