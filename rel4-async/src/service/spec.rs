//! What both ends know of a service from its trait.

use crate::channel::{MAX_BUFFER_BYTES, Options, Settings, is_valid_capacity};
use rel4_sys::PAGE_SIZE;

/// How a method is served.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Its handler runs until its end, or until the connection closes.
    Plain,
    /// Its handler is dropped when its call is.
    DropWithCall,
    /// It returns a stream.
    Stream,
}

/// A service's protocol, methods and limits. Its setters panic at compile time on a bad limit.
pub struct Spec {
    /// A hash of the trait's name, version and signatures.
    pub(super) protocol: u64,
    kinds: &'static [Kind],
    pub(super) capacity: usize,
    /// The most bytes in the arguments or the result of a call, or in one item of a stream.
    pub(super) max_bytes: usize,
    pub(super) memory: Option<usize>,
}

impl Spec {
    /// With the default limits.
    pub const fn new(protocol: u64, kinds: &'static [Kind]) -> Self {
        Self {
            protocol,
            kinds,
            capacity: Settings::DEFAULT.capacity,
            max_bytes: Settings::DEFAULT.buffer_bytes,
            memory: None,
        }
    }

    /// Sets how many calls a client can have unanswered.
    pub const fn capacity(self, capacity: usize) -> Self {
        assert!(
            is_valid_capacity(capacity),
            "a service's `capacity` is a power of two from 2 to 4096"
        );
        Self { capacity, ..self }
    }

    /// Sets the size limit.
    pub const fn max_bytes(self, max_bytes: usize) -> Self {
        let is_valid = PAGE_SIZE <= max_bytes && max_bytes <= MAX_BUFFER_BYTES;
        assert!(is_valid, "a service's `max_bytes` is from 4 KiB to 16 MiB");
        Self { max_bytes, ..self }
    }

    /// Sets the server's budget. It comes after `max_bytes`.
    pub const fn memory(self, memory: usize) -> Self {
        assert!(
            memory >= 4 * self.max_bytes,
            "a service's `memory` is at least 4 times its `max_bytes`"
        );
        Self {
            memory: Some(memory),
            ..self
        }
    }

    pub(super) const fn has_streams(&self) -> bool {
        let mut method = 0;
        while method < self.kinds.len() && !matches!(self.kinds[method], Kind::Stream) {
            method += 1;
        }
        method < self.kinds.len()
    }

    #[inline]
    pub(super) fn kind(&self, method: u32) -> Kind {
        self.kinds
            .get(method as usize)
            .copied()
            .unwrap_or(Kind::Plain)
    }

    pub(super) fn options(&self) -> Options {
        (Options::new()
            .protocol(self.protocol)
            .capacity(self.capacity))
        .buffer_bytes(self.max_bytes.next_power_of_two())
    }
}
