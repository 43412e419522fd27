//! A reply's buffer, copied to the heap as it arrives.
//!
//! A call's future may go unpolled for long, for instance in `buffered`. Its buffer would then keep the
//! server from answering this client's other calls.

use super::Buffer;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The bytes of all copies in this process.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

pub struct Copied {
    bytes: Vec<u8>,
    counted: usize,
}

impl Copied {
    /// `None` if the process would have more than `limit` bytes of copies, or has no heap for it.
    pub fn new(buffer: &Buffer, limit: usize) -> Option<Self> {
        let mut copied = Self {
            bytes: Vec::new(),
            counted: buffer.len(),
        };
        if TOTAL.fetch_add(copied.counted, Relaxed) + copied.counted > limit {
            return None;
        }
        copied.bytes.try_reserve_exact(buffer.len()).ok()?;
        buffer.append_to(&mut copied.bytes);
        Some(copied)
    }

    pub fn into_vec(mut self) -> Vec<u8> {
        core::mem::take(&mut self.bytes)
    }
}

impl Drop for Copied {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.counted, Relaxed);
    }
}
