//! How a program gets the tool's standard input, through a virtio-console device.
//!
//! The guest sends a [`Request`], and the tool answers with a [`Reply`] and the bytes that it announces.
//! So the tool reads only when the guest wants input, and can tell it of the end.

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The tool adds the device if the root task has a section of this name.
pub const SECTION: &str = "rel4_input";

/// What the guest sends. It waits for the reply before it sends another.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Request {
    /// [`Self::READ`], or on the other device one of [`output`](super::output).
    pub command: U32,
    /// For a read, the most bytes to send. It is not 0.
    pub argument: U32,
}

impl Request {
    /// Waits for input, as one `read` of the host does.
    pub const READ: U32 = U32::new(1);
}

/// The number of bytes that follow, or one of the constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Reply(pub U32);

impl Reply {
    /// The input has ended.
    pub const END: Self = Self(U32::ZERO);
    /// The tool could not carry the request out, and has printed why.
    pub const FAILED: Self = Self(U32::MAX_VALUE);
    /// The reader of the output has gone.
    pub const CLOSED: Self = Self(U32::new(u32::MAX - 1));

    /// The number of bytes that follow.
    pub fn length(self) -> usize {
        match self {
            Self::FAILED | Self::CLOSED => 0,
            Self(length) => length.get() as usize,
        }
    }
}
