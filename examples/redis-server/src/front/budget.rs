//! The front end's memory, divided by purpose. Clients that use one part up leave the others alone.

use crate::{Error, Result};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For long requests that are arriving or running, and for subscriptions.
pub static REQUESTS: Budget = Budget::new(256 << 20);
/// For replies that wait behind others.
pub static REPLIES: Budget = Budget::new(64 << 20);
/// For messages that wait for their subscribers.
pub static MESSAGES: Budget = Budget::new(64 << 20);

/// Bytes that all threads draw on.
pub struct Budget {
    free: AtomicUsize,
}

/// Bytes that count against a budget until this is dropped.
pub struct Charge {
    budget: &'static Budget,
    bytes: usize,
}

impl Budget {
    const fn new(bytes: usize) -> Self {
        Self {
            free: AtomicUsize::new(bytes),
        }
    }

    /// A charge of no bytes, which can grow.
    pub fn nothing(&'static self) -> Charge {
        Charge {
            budget: self,
            bytes: 0,
        }
    }

    /// Fails if fewer bytes are free.
    pub fn charge(&'static self, bytes: usize) -> Result<Charge> {
        let mut charge = self.nothing();
        charge.resize(bytes).map(|()| charge)
    }

    #[cfg(test)]
    pub(super) fn free(&self) -> usize {
        self.free.load(Relaxed)
    }
}

impl Charge {
    /// After an error, it has the size that it had.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes != self.bytes {
            let change = |free: usize| (free + self.bytes).checked_sub(bytes);
            let changed = self.budget.free.try_update(Relaxed, Relaxed, change);
            changed.map_err(|_| Error::OutOfMemory)?;
            self.bytes = bytes;
        }
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.free.fetch_add(self.bytes, Relaxed);
    }
}
