//! What more than one crate knows about the machine. A device that only one crate drives is defined there.

pub mod csr;
// Only for the kernel and the SDK: it has the types of the `fdt` crate in its interface.
#[doc(hidden)]
pub mod device_tree;
pub mod finisher;
pub mod imsic;
pub mod rtc;
pub mod uart;
pub mod uintc;
pub mod virtio;
