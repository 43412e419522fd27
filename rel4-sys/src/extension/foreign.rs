//! Threads of another system's ABI, whose every syscall is a fault.

use crate::message::REGISTER_WORDS;

/// The registers that ReadContext and WriteContext move: the pc, `x1` to `x31`, `f0` to `f31`, and `fcsr`.
pub const CONTEXT_WORDS: usize = 65;
/// The word of the caller's IPC buffer at which they start.
pub const CONTEXT_START: usize = REGISTER_WORDS;
