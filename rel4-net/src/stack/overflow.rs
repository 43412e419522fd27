//! The bytes that a stream had in large rings when it left their window. They go first afterwards.
//!
//! They count against its process's [allowance](super::allowance). Outgoing bytes can be refused when the
//! stream leaves. Incoming ones cannot, so they are charged before they enter a large ring.

use super::allowance::Charge;
use crate::protocol::Flags;
use crate::rings::RING_BYTES;
use crate::window::{CAPACITY, Pipe};
use alloc::vec::Vec;
use smoltcp::socket::tcp::Socket;

/// Writes as much of a stream's incoming bytes as fits, and as the stack could take back.
#[inline]
pub fn write_to(pipe: &Pipe, bytes: &[u8], charge: &mut Charge) -> usize {
    let room = CAPACITY.saturating_sub(pipe.unread());
    let is_covered = bytes.len() <= room || charge.cover_incoming();
    pipe.write(if is_covered { bytes } else { &bytes[..room] })
}

#[derive(Default)]
pub struct Overflow {
    /// For the application, and the flags that follow those bytes.
    incoming: Vec<u8>,
    pub end: Flags,
    /// For the peer.
    outgoing: Vec<u8>,
}

impl Overflow {
    /// Takes from a pipe what a small one would not hold. `None` if its process has no room for that.
    pub fn take_excess(&mut self, pipe: &Pipe, charge: &mut Charge) -> Option<()> {
        let (kept, unsent) = (
            self.outgoing.len(),
            pipe.readable().saturating_sub(CAPACITY),
        );
        if unsent != 0 {
            charge.set_outgoing(kept + unsent).then_some(())?;
            self.outgoing.shrink_to(kept + unsent);
            self.outgoing.reserve_exact(unsent);
            self.outgoing.resize(kept + unsent, 0);
            pipe.read(&mut self.outgoing[kept..]);
        }
        if let Some((last, end)) = pipe.take_back_excess() {
            // Only an application that misreports its position has more than was charged, and loses it.
            if charge.covers_incoming() && last.len() + self.incoming.len() <= RING_BYTES {
                self.incoming = [last.as_slice(), &self.incoming].concat();
            }
            self.end |= end;
        }
        Some(())
    }

    /// Passes on as much as there is room for.
    pub fn drain(&mut self, pipe: &Pipe, tcp: &mut Socket, charge: &mut Charge) {
        // A connection that has failed will never send them.
        let sent = (tcp.send_slice(&self.outgoing)).unwrap_or(self.outgoing.len());
        self.outgoing.drain(..sent);
        if !self.has_outgoing() {
            self.outgoing = Vec::new();
            charge.set_outgoing(0);
        }
        self.incoming
            .drain(..write_to(pipe, &self.incoming, charge));
        if !self.has_incoming() {
            self.incoming = Vec::new();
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
