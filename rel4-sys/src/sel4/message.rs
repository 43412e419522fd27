//! The message info word, the IPC buffer, and the register context.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most words in a message.
pub const MAX_WORDS: usize = 120;
/// The most extra capabilities in a message.
pub const MAX_CAPS: usize = 3;
/// How many leading words travel in `a2` to `a5`, and not in the IPC buffer.
pub const REGISTER_WORDS: usize = 4;

/// `seL4_MessageInfo`: a message's label and sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct MessageInfo(pub usize);

impl MessageInfo {
    /// Describes a message of `length` words and `caps` extra capabilities.
    #[inline]
    pub const fn new(label: usize, caps: usize, length: usize) -> Self {
        Self(label << 12 | (caps & 3) << 7 | length & 0x7f)
    }

    /// The label: an invocation, an error code, a fault, or the sender's own.
    #[inline]
    pub const fn label(self) -> usize {
        self.0 >> 12
    }

    /// A bit for each extra capability that arrived as its badge.
    #[inline]
    pub const fn unwrapped(self) -> usize {
        self.0 >> 9 & 7
    }

    /// The same message with this mask of unwrapped capabilities.
    #[inline]
    pub const fn with_unwrapped(self, mask: usize) -> Self {
        Self(self.0 & !(7 << 9) | (mask & 7) << 9)
    }

    /// The number of extra capabilities.
    #[inline]
    pub const fn caps(self) -> usize {
        self.0 >> 7 & 3
    }

    /// The number of words, clamped to [`MAX_WORDS`].
    #[inline]
    pub const fn length(self) -> usize {
        let length = self.0 & 0x7f;
        if length > MAX_WORDS {
            MAX_WORDS
        } else {
            length
        }
    }
}

/// `seL4_IPCBuffer`.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(1024))]
pub struct IpcBuffer {
    /// Unused by the kernel.
    pub tag: usize,
    /// The message. The kernel skips the first [`REGISTER_WORDS`].
    pub words: [usize; MAX_WORDS],
    /// Unused by the kernel.
    pub user_data: usize,
    /// Extra capabilities going out, badges of unwrapped ones coming in.
    pub caps_or_badges: [usize; MAX_CAPS],
    /// The CNode that receives a capability.
    pub receive_cnode: usize,
    /// The slot in that CNode.
    pub receive_index: usize,
    /// The depth of that slot.
    pub receive_depth: usize,
}

const _: () = assert!(size_of::<IpcBuffer>() == 1024);
const _: () = assert!(core::mem::offset_of!(IpcBuffer, caps_or_badges) == 976);

/// The number of words in a [`UserContext`].
pub const CONTEXT_WORDS: usize = 32;
/// How many leading words of a [`UserContext`] are the frame set. The rest are the integer set.
pub const FRAME_WORDS: usize = 16;
/// For each word of a [`UserContext`], the number of its `x` register; 0 stands for the pc.
pub const CONTEXT_REGISTERS: [u8; CONTEXT_WORDS] = [
    0, 1, 2, 3, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 10, 11, 12, 13, 14, 15, 16, 17, 5, 6,
    7, 28, 29, 30, 31, 4,
];

/// `seL4_UserContext`: a thread's integer registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct UserContext {
    /// The program counter.
    pub pc: usize,
    /// The return address.
    pub ra: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The global pointer.
    pub gp: usize,
    /// `s0` to `s11`.
    pub s: [usize; 12],
    /// `a0` to `a7`.
    pub a: [usize; 8],
    /// `t0` to `t6`.
    pub t: [usize; 7],
    /// The thread pointer.
    pub tp: usize,
}

impl UserContext {
    /// The registers in message order.
    pub fn to_words(self) -> [usize; CONTEXT_WORDS] {
        zerocopy::transmute!(self)
    }

    /// Reads registers in message order.
    pub fn from_words(words: [usize; CONTEXT_WORDS]) -> Self {
        zerocopy::transmute!(words)
    }
}
