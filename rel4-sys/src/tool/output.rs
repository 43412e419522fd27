//! How a program writes to the tool's standard output and error, through a second virtio-console device.
//!
//! The requests and replies are those of [`input`](super::input), with the commands here. QEMU drops the
//! bytes that its socket has no room for, so the guest waits for the reply to each write.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The tool adds the device if the root task has a section of this name. It then adds the input's too,
/// and the device tree lists this one just before that.
pub const SECTION: &str = "rel4_output";

/// The most bytes in one write.
pub const MAX_WRITE: usize = 32 << 10;

/// Writes the bytes that follow to the standard output. The argument is their number.
pub const WRITE_STDOUT: U32 = U32::new(2);
/// The same for the standard error.
pub const WRITE_STDERR: U32 = U32::new(3);
/// Asks for the [`Terminal`]. The reply is empty if there is none.
pub const TERMINAL: U32 = U32::new(4);
/// Makes the terminal raw if the argument is 1, and restores it if that is 0.
pub const SET_RAW: U32 = U32::new(5);

/// The terminal that is the tool's standard input and output.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Terminal {
    /// Its height in characters.
    pub rows: U16,
    /// Its width in characters.
    pub columns: U16,
    /// 1 if the standard error is a terminal too, and otherwise 0.
    pub has_stderr: u8,
}
