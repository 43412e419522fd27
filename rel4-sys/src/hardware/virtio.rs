//! Virtio's MMIO transport: the offsets of its registers, of 32 bits each, and kinds of device.

/// Its name in the device tree.
pub const COMPATIBLE: &str = "virtio,mmio";

/// The kind of device, or 0 for none.
pub const DEVICE_ID: usize = 0x08;
/// Writing a queue's number tells the device of new requests in it.
pub const QUEUE_NOTIFY: usize = 0x50;
/// Writing the bits of interrupts clears them.
pub const INTERRUPT_ACK: usize = 0x64;
/// How far the driver has set the device up. Writing 0 resets it.
pub const STATUS: usize = 0x70;

/// The device ID of a network card.
pub const NETWORK: u32 = 1;
/// The device ID of a disk.
pub const BLOCK: u32 = 2;
/// The device ID of a console.
pub const CONSOLE: u32 = 3;
/// The device ID of a source of random numbers.
pub const ENTROPY: u32 = 4;
