//! The registers that more than one crate uses. A device that only one crate drives is defined there.

pub mod csr;
pub mod finisher;
pub mod imsic;
pub mod rtc;
pub mod uart;
pub mod virtio;
