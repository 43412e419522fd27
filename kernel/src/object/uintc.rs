//! The two objects that a thread needs to use a UINTC. Each serves one thread at a time.

use super::reference::{Link, Ref};
use super::slot::{Holder, Slot, Slots};
use super::thread::Thread;
use crate::arch::context::HandlerContext;
use crate::arch::uintc_format::SenderEntries;
use core::cell::Cell;
use rel4_sys::extension::SENDER_ENTRIES;

/// What a thread receives with. Zeroed memory is one without a thread.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Receiver {
    /// The other fields count only while this is set.
    pub thread: Link<Thread>,
    pub table: Link<SenderTable>,
    /// Its number in the controller.
    pub number: Cell<u16>,
    pub context: Cell<HandlerContext>,
}

/// What a thread may signal. Zeroed memory is an empty table.
#[repr(C, align(16384))]
// Slots are larger on the host.
#[cfg_attr(not(target_os = "none"), repr(align(32768)))]
pub struct SenderTable {
    /// First, so that it has the table's address.
    pub entries: SenderEntries,
    /// An entry is valid exactly while its slot holds the notification capability that it was made from.
    slots: [Slot; SENDER_ENTRIES],
    pub thread: Link<Thread>,
}

#[cfg(target_os = "none")]
const _: () = {
    use rel4_sys::object::ObjectType;
    assert!(size_of::<Receiver>() == 1 << ObjectType::UintrReceiver.size_bits(0));
    assert!(size_of::<SenderTable>() == 1 << ObjectType::SenderTable.size_bits(0));
};

const _: () = assert!(size_of::<SenderTable>() == align_of::<SenderTable>());

#[cfg(test)]
impl Default for SenderTable {
    fn default() -> Self {
        Self {
            entries: SenderEntries::default(),
            slots: [const { Slot::new() }; _],
            thread: Cell::new(None),
        }
    }
}

impl Ref<SenderTable> {
    pub fn slots(self) -> Slots {
        Slots::within(self, |table| &table.slots)
    }

    /// Copies a capability into the empty slot of an entry.
    pub fn keep_copy(self, index: usize, source: Ref<Slot>) {
        let slot = self.slots().get(index);
        slot.held_by.set(Holder::SenderTable);
        slot.insert_copy(source.cap(), source);
    }
}

impl Ref<Slot> {
    /// The sender table that has this slot, and the index of its entry.
    #[allow(unsafe_code)]
    #[inline]
    pub fn sender_entry(self) -> Option<(Ref<SenderTable>, usize)> {
        if self.held_by.get() != Holder::SenderTable {
            return None;
        }
        let start = self.address() & !(align_of::<SenderTable>() - 1);
        // SAFETY: only `keep_copy` sets this holder, and a table is aligned to its size.
        let table: Ref<SenderTable> = unsafe { Ref::at(start) };
        let offset = self.address() - table.slots().get(0).address();
        Some((table, offset / size_of::<Slot>()))
    }
}
