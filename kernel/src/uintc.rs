//! User interrupts by a UINTC: which of the controller's receivers are in use, and what may signal them.
//!
//! A thread's vectors wait in the controller, which interrupts the thread while it runs. It never tells
//! the kernel, so a sender must signal the notification of a thread that sleeps.

use crate::arch::uintc as hardware;
use crate::arch::uintc_format::MAX_RECEIVERS;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Attachment, Thread};
use crate::object::uintc::{Receiver, SenderTable};
use crate::smp::{self, RemoteCall, Smp};
use core::cell::Cell;

/// Access to the state of the controller.
pub trait Uintc: Smp {
    fn receiver_uses(&self) -> &ReceiverUses;
}

/// For each receiver of the controller, the number of threads and of table entries that name it. It is
/// free at 0, so no entry ever signals a later thread, and a detach need not search for entries.
pub struct ReceiverUses([Cell<u32>; MAX_RECEIVERS]);

impl ReceiverUses {
    pub const fn new() -> Self {
        Self([const { Cell::new(0) }; _])
    }

    fn of(&self, number: u16) -> &Cell<u32> {
        &self.0[usize::from(number)]
    }

    pub fn total(&self) -> usize {
        self.0.iter().map(|uses| uses.get() as usize).sum()
    }
}

pub fn is_available() -> bool {
    hardware::receivers() != 0
}

/// The number of a receiver of the controller that nothing names.
pub fn free_number(k: &impl Uintc) -> Option<u16> {
    (0..hardware::receivers() as u16).find(|&number| k.receiver_uses().of(number).get() == 0)
}

/// Gives a free number and two unused objects to a thread that is neither attached nor current.
pub fn assign(
    k: &impl Uintc,
    thread: Ref<Thread>,
    receiver: Ref<Receiver>,
    table: Ref<SenderTable>,
    number: u16,
) {
    // A core may have read an entry for this number just before it was cleared. Its send ends first.
    let running = (k.cores())
        .filter(|&core| core != k.index() && k.core_at(core).status.in_user_mode())
        .fold(0, |cores, core| cores | 1 << core);
    smp::call_on_each(k, running, RemoteCall::LeaveUserMode);
    hardware::reset(number);
    k.receiver_uses().of(number).set(1);
    receiver.thread.set(Some(thread));
    receiver.table.set(Some(table));
    receiver.number.set(number);
    receiver.context.take();
    table.thread.set(Some(thread));
    thread.attachment.set(Attachment::Receiver(receiver));
}

/// Frees the two objects of a thread that has been detached. The table keeps its entries.
pub fn release(k: &impl Uintc, receiver: Ref<Receiver>) {
    table_of(receiver).thread.set(None);
    receiver.table.set(None);
    receiver.thread.set(None);
    (k.receiver_uses().of(receiver.number.get())).update(|uses| uses - 1);
}

fn table_of(receiver: Ref<Receiver>) -> Ref<SenderTable> {
    (receiver.table.get()).expect("a receiver with a thread has a table")
}

/// Lets an empty entry signal `vector` of a receiver, for as long as it keeps its copy of `authority`.
pub fn set_entry(
    k: &impl Uintc,
    table: Ref<SenderTable>,
    index: usize,
    authority: Ref<Slot>,
    receiver: Ref<Receiver>,
    vector: u16,
) {
    let number = receiver.number.get();
    table.keep_copy(index, authority);
    table.entries.set(index, number, vector);
    k.receiver_uses().of(number).update(|uses| uses + 1);
}

/// Empties the entry whose capability has just been deleted.
#[cold]
pub fn clear_entry(k: &impl Uintc, table: Ref<SenderTable>, index: usize) {
    let number = table.entries.receiver(index);
    let number = number.expect("an entry with a capability is valid");
    table.entries.clear(index);
    k.receiver_uses().of(number).update(|uses| uses - 1);
}

/// Makes vectors pending, as a sender does.
pub fn signal(receiver: Ref<Receiver>, vectors: usize) {
    hardware::signal(receiver.number.get(), vectors);
}

/// Takes the pending vectors of the current thread.
pub fn claim(receiver: Ref<Receiver>) -> usize {
    hardware::claim(receiver.number.get())
}

/// Sets this core up for the receiver's thread.
pub fn load(k: &impl Uintc, receiver: Ref<Receiver>) {
    let (number, entries) = (receiver.number.get(), table_of(receiver).physical());
    hardware::load(&receiver.context.get(), number, entries, k.index());
}

/// Undoes [`load`].
pub fn unload(receiver: Ref<Receiver>) {
    (receiver.context).set(hardware::unload(receiver.number.get()));
}
