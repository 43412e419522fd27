//! QEMU's test device, which ends the machine.

/// Its name in the device tree.
pub const COMPATIBLE: &str = "sifive,test0";
/// The offset of its one register, of 32 bits.
pub const COMMAND: usize = 0;

/// The command that ends the machine with this status.
pub const fn exit_command(status: u8) -> u32 {
    match status {
        0 => 0x5555,
        _ => (status as u32) << 16 | 0x3333,
    }
}
