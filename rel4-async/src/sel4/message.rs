//! A message of plain seL4 IPC.

use crate::Result;
use crate::cap::{CNode, Capability, Path};
use crate::error::check_size;
use crate::syscall::{self, direct};
use rel4_sys::fault::Fault;
use rel4_sys::message::{MAX_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;

/// A label, up to 120 words, and at most one capability. Calls overwrite it with what they receive.
#[derive(Clone)]
pub struct Message {
    /// 52 bits for the protocol's own use.
    pub label: usize,
    length: usize,
    words: [usize; MAX_WORDS],
    outgoing: Option<usize>,
    incoming: Option<Path>,
    received_capability: bool,
}

impl Default for Message {
    fn default() -> Self {
        Self::new()
    }
}

impl core::fmt::Debug for Message {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Message")
            .field("label", &self.label)
            .field("words", &self.words())
            .finish()
    }
}

impl Message {
    /// An empty message with label 0.
    pub const fn new() -> Self {
        Self {
            label: 0,
            length: 0,
            words: [0; _],
            outgoing: None,
            incoming: None,
            received_capability: false,
        }
    }

    /// A message of these words, with label 0.
    #[inline]
    pub fn from_words(words: &[usize]) -> Result<Self> {
        let mut message = Self::new();
        message.set_words(words)?;
        Ok(message)
    }

    /// The words.
    #[inline]
    pub fn words(&self) -> &[usize] {
        &self.words[..self.length]
    }

    /// The words, to change them in place.
    #[inline]
    pub fn words_mut(&mut self) -> &mut [usize] {
        &mut self.words[..self.length]
    }

    /// Replaces the words.
    #[inline]
    pub fn set_words(&mut self, words: &[usize]) -> Result<()> {
        check_size(size_of_val(words), size_of_val(&self.words))?;
        self.length = words.len();
        self.words_mut().copy_from_slice(words);
        Ok(())
    }

    /// Sends a copy of `cap` along, until the message is overwritten. The endpoint needs Grant.
    pub fn attach_capability(&mut self, cap: impl Capability) {
        self.outgoing = Some(cap.cptr());
    }

    /// `seL4_SetCapReceivePath`: a capability that arrives in this message goes to `slot`.
    pub fn receive_capability_in(&mut self, slot: Path) {
        self.incoming = Some(slot);
    }

    /// Whether the last message received put a capability in that slot.
    pub fn received_capability(&self) -> bool {
        self.received_capability
    }

    /// The fault that this message reports, if it came from a fault endpoint.
    pub fn fault(&self) -> Option<Fault> {
        Fault::decode(
            self.label,
            core::array::from_fn(|index| self.words().get(index).copied().unwrap_or(0)),
        )
    }

    /// Makes a syscall that sends this message.
    #[inline(always)]
    pub(super) fn send(&self, number: Syscall, cptr: usize) -> rel4_sys::trap::Registers {
        syscall::drain();
        let caps = self.outgoing.as_slice();
        direct::exchange(
            number,
            cptr,
            MessageInfo::new(self.label, caps.len(), self.length),
            caps,
            self.words(),
        )
    }

    /// Makes a syscall that sends this message and receives into it. Returns the badge.
    #[inline(always)]
    pub(super) fn exchange(&mut self, number: Syscall, cptr: usize) -> usize {
        self.incoming.into_iter().for_each(set_receive_path);
        let reply = self.send(number, cptr);
        (self.label, self.length, self.outgoing) = (reply.info.label(), reply.info.length(), None);
        direct::received(&reply, &mut self.words);
        if self.incoming.is_some() {
            self.received_capability =
                reply.info.caps() > reply.info.unwrapped().count_ones() as usize;
            set_receive_path(CNode(0).slot(0, 0));
        }
        reply.first
    }

    /// Undoes [`receive_capability_in`](Self::receive_capability_in).
    pub(super) fn forget_receive_slot(&mut self) {
        self.incoming = None;
    }

    /// Empties the message, but keeps its slot for a capability.
    #[inline]
    pub(super) fn clear(&mut self) {
        (self.label, self.length, self.outgoing) = (0, 0, None);
    }
}

fn set_receive_path(Path { root, index, depth }: Path) {
    direct::with_buffer(|buffer| {
        (
            buffer.receive_cnode,
            buffer.receive_index,
            buffer.receive_depth,
        ) = (root.0, index, depth)
    });
}
