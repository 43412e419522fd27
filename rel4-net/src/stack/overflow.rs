//! The bytes that a stream had in large rings when it left their window. They go first afterwards.

use crate::protocol::Flags;
use crate::window::{CAPACITY, Pipe};
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use smoltcp::socket::tcp::Socket;

/// Past this total, no more outgoing bytes are taken, and the stack borrows no further rings. So incoming
/// bytes, which cannot be refused, add no more than the rings that it has.
const LIMIT: usize = 2 << 20;

/// The bytes that all streams have taken, counted until each has passed on its last.
static TOTAL: AtomicUsize = AtomicUsize::new(0);

/// Writes as much of a stream's incoming bytes as fits.
#[inline]
pub fn write_to(pipe: &Pipe, bytes: &[u8]) -> usize {
    pipe.write_borrowing_if(bytes, || TOTAL.load(Relaxed) < LIMIT)
}

#[derive(Default)]
pub struct Overflow {
    /// For the application, and the flags that follow those bytes.
    incoming: Vec<u8>,
    pub end: Flags,
    /// For the peer.
    outgoing: Vec<u8>,
    /// Its part of [`TOTAL`].
    charged: usize,
}

impl Overflow {
    /// Takes from a pipe what a small one would not hold. `None` if that would pass the limit.
    pub fn take_excess(&mut self, pipe: &Pipe) -> Option<()> {
        let unsent = pipe.readable().saturating_sub(CAPACITY);
        if unsent != 0 {
            (TOTAL.load(Relaxed) + unsent <= LIMIT).then_some(())?;
            let mut first = vec![0; unsent];
            pipe.read(&mut first);
            self.outgoing = [self.outgoing.as_slice(), &first].concat();
        }
        if let Some((last, end)) = pipe.take_back_excess() {
            self.incoming = [last.as_slice(), &self.incoming].concat();
            self.end |= end;
        }
        let bytes = self.incoming.capacity() + self.outgoing.capacity();
        TOTAL.fetch_add(bytes, Relaxed);
        TOTAL.fetch_sub(core::mem::replace(&mut self.charged, bytes), Relaxed);
        Some(())
    }

    /// Passes on as much as there is room for.
    pub fn drain(&mut self, pipe: &Pipe, tcp: &mut Socket) {
        let sent = tcp.send_slice(&self.outgoing).unwrap_or(0);
        self.outgoing.drain(..sent);
        self.incoming.drain(..write_to(pipe, &self.incoming));
        if !self.has_incoming() {
            pipe.raise(self.end);
        }
    }

    pub fn has_incoming(&self) -> bool {
        !self.incoming.is_empty()
    }

    pub fn has_outgoing(&self) -> bool {
        !self.outgoing.is_empty()
    }
}

impl Drop for Overflow {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.charged, Relaxed);
    }
}
