//! The N extension and its user-interrupt controller, UINTC.

/// The controller's name in a device tree.
pub const COMPATIBLE: &str = "riscv,uintc0";

/// The number of `ustatus`.
pub const USTATUS: u16 = 0x000;
/// The number of `uie`.
pub const UIE: u16 = 0x004;
/// The number of `utvec`.
pub const UTVEC: u16 = 0x005;
/// The number of `uscratch`.
pub const USCRATCH: u16 = 0x040;
/// The number of `uip`.
pub const UIP: u16 = 0x044;

/// The user software interrupt, which the controller raises, in every enable, pending and delegation register.
pub const USER_INTERRUPT: usize = 1;
/// `ustatus`: interrupts are on.
pub const STATUS_ENABLED: usize = 1;
/// `ustatus`: [`URET`] turns them on.
pub const STATUS_WAS_ENABLED: usize = 1 << 4;

/// The instruction that returns from a handler.
pub const URET: u32 = 0x0020_0073;
/// `uipi send a0`: makes the vector in that entry of the thread's sender table pending.
pub const SEND_A0: u32 = uipi(0, 0, A0);
/// `uipi read a0`: takes the thread's pending vectors.
pub const READ_A0: u32 = uipi(1, A0, 0);

const A0: u32 = 10;

/// The specification gives `funct3` as 2, but the QEMU fork decodes 6.
const fn uipi(function: u32, destination: u32, source: u32) -> u32 {
    function << 25 | source << 15 | 6 << 12 | destination << 7 | 0x7b
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What GNU as makes of `.insn r 0x7b, 6, 0, zero, a0, zero` and of `.insn r 0x7b, 6, 1, a0, zero, zero`.
    #[test]
    fn uipi_is_encoded_as_an_assembler_does() {
        assert_eq!([SEND_A0, READ_A0], [0x0005_607b, 0x0200_657b]);
    }
}
