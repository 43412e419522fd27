//! The boot image: the kernel's memory padded to a page, an [`ImageHeader`], the root task's ELF.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

// The earlier path.
#[doc(hidden)]
pub use crate::hardware::finisher::exit_command;

/// Where the firmware starts an image. The RAM below is its own.
pub const LOAD_ADDRESS: usize = 0x8020_0000;

/// Where a kernel with the feature `high` lies instead: above the first 2 GiB of RAM.
pub const HIGH_LOAD_ADDRESS: usize = 0x1_0000_0000;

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
