//! A message as it is sent, and as it arrives.

use alloc::vec::Vec;
use rel4::Env;
use rel4::cap::Capability;
use rel4::memory::Slot;
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::trap::Registers;

/// What a thread or an operation sends.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The label.
    pub label: usize,
    /// The words.
    pub words: Vec<usize>,
    /// The addresses of the extra capabilities.
    pub caps: Vec<usize>,
}

impl Message {
    /// One whose words depend on the label, so that none passes for another message's.
    pub fn new(label: usize, length: usize) -> Self {
        Self {
            label,
            words: Vec::from_iter((0..length).map(|index| !(label << 8 | index))),
            caps: Vec::new(),
        }
    }

    /// The same with these capabilities.
    pub fn with_caps(self, caps: &[usize]) -> Self {
        let caps = caps.into();
        Self { caps, ..self }
    }

    /// How it arrives with this badge and without capabilities.
    pub fn arrival(&self, badge: usize) -> Option<Arrival> {
        Some(Arrival {
            badge,
            label: self.label,
            words: self.words.clone(),
            caps: Vec::new(),
        })
    }

    /// Writes it to a buffer, from word `first` on.
    pub(super) fn store(&self, buffer: &SharedIpcBuffer, first: usize) -> MessageInfo {
        let words = buffer.words.iter().zip(&self.words).skip(first);
        let caps = buffer.caps_or_badges.iter().zip(&self.caps);
        words.chain(caps).for_each(|(to, &word)| to.set(word));
        MessageInfo::new(self.label, self.caps.len(), self.words.len())
    }

    /// Prepares a thread's syscall on `cptr`.
    pub(super) fn registers(&self, cptr: usize, buffer: &SharedIpcBuffer) -> Registers {
        Registers {
            first: cptr,
            info: self.store(buffer, REGISTER_WORDS),
            words: core::array::from_fn(|index| self.words.get(index).copied().unwrap_or(0)),
        }
    }
}

/// What a thread or an operation has received.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The sender's badge, or the bits of a signal.
    pub badge: usize,
    /// The label.
    pub label: usize,
    /// The words.
    pub words: Vec<usize>,
    /// For each capability its badge if it was unwrapped, or `None` if it went to the receive slot.
    pub caps: Vec<Option<usize>>,
}

impl Arrival {
    /// Takes the first words from `first`, and the rest from the buffer.
    pub(super) fn read(
        badge: usize,
        info: MessageInfo,
        first: &[usize],
        buffer: &SharedIpcBuffer,
    ) -> Self {
        let word = |index: usize| {
            first
                .get(index)
                .copied()
                .unwrap_or(buffer.words[index].get())
        };
        let unwrapped = |index: usize| {
            (info.unwrapped() >> index & 1 == 1).then(|| buffer.caps_or_badges[index].get())
        };
        Self {
            badge,
            label: info.label(),
            words: Vec::from_iter((0..info.length()).map(word)),
            caps: Vec::from_iter((0..info.caps()).map(unwrapped)),
        }
    }
}

/// Names the slot that receives a capability.
pub(super) fn receive_in(buffer: &SharedIpcBuffer, slot: &Slot) {
    buffer.receive_cnode.set(Env::get().cspace().cptr());
    buffer.receive_index.set(slot.cptr());
    buffer.receive_depth.set(usize::BITS as usize);
}
