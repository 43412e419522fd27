//! The service between the root's thread and the readers.
//!
//! Waiting and taking are two calls, so that a reader that gives up or dies while it waits takes nothing.

use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The most bytes that one call takes. They fit in a message of the default size.
pub const MAX_TAKE: usize = 32 << 10;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Amount {
    /// At most this many bytes.
    Bytes(usize),
    /// Nothing past the next newline.
    Line,
}

/// Why there is no more input.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ending {
    End,
    Unreadable,
}

#[derive(Serialize, Deserialize)]
pub enum Taken {
    /// None if the reader has to wait.
    Bytes(Vec<u8>),
    Ended(Ending),
}

#[rel4::service(version = 1, capacity = 4)]
pub trait Console {
    /// Takes bytes that have arrived, without waiting.
    async fn take(&self, amount: Amount) -> Taken;

    /// Waits until there are bytes or the input has ended. Another reader may take them first.
    #[drop_with_call]
    async fn wait(&self) -> rel4::Result<()>;
}
