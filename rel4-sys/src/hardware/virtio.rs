//! Virtio's MMIO transport: the offsets of its registers, of 32 bits each.

/// Its name in the device tree.
pub const COMPATIBLE: &str = "virtio,mmio";

/// The kind of device, or 0 for none.
pub const DEVICE_ID: usize = 0x08;
/// Writing the bits of interrupts clears them.
pub const INTERRUPT_ACK: usize = 0x64;
/// How far the driver has set the device up. Writing 0 resets it.
pub const STATUS: usize = 0x70;
