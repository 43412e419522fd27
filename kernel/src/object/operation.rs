//! The operation: an object that waits on an endpoint or a notification in a thread's place.

use super::queue::{AS_OWNED, Links, Member};
use super::reference::{Link, Ref};
use super::slot::{Holder, Slot};
use super::thread::{State, Thread};
use super::waiter::Waiter;
use core::cell::Cell;
use rel4_sys::extension::operation::Buffer;

/// An operation. It waits only while it has an owner and a buffer, and is `Inactive` otherwise.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Operation {
    pub(super) waiter: Waiter,
    pub state: Cell<State>,
    /// The right to answer the call that it received last.
    reply: Slot,
    /// The frame that holds the buffer.
    frame: Slot,
    pub buffer: Link<Buffer>,
    /// The thread that is told of its end, and whose CSpace its buffer refers to.
    pub owner: Link<Thread>,
    owned: Links<Self>,
    /// What its owner is signalled with.
    pub badge: Cell<usize>,
    pub token: Cell<u16>,
    /// Belongs to the waiter, which has no room for it.
    pub(super) other_end: Link<Waiter>,
}

#[cfg(target_os = "none")]
const _: () =
    assert!(size_of::<Operation>() == 1 << rel4_sys::object::ObjectType::Operation.size_bits(0));

impl Operation {
    /// An operation without an owner.
    pub fn new() -> Self {
        let operation = Self {
            waiter: Waiter::of_operation(),
            ..Self::default()
        };
        operation.frame.held_by.set(Holder::Operation);
        operation
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        !matches!(self.state.get(), State::Inactive)
    }
}

impl Ref<Operation> {
    #[inline]
    pub fn reply_slot(self) -> Ref<Slot> {
        self.part(|operation| &operation.reply)
    }

    pub fn frame_slot(self) -> Ref<Slot> {
        self.part(|operation| &operation.frame)
    }

    /// Changes the owner, and moves from the list of the one to that of the other.
    pub fn set_owner(self, owner: Option<Ref<Thread>>) {
        if let Some(earlier) = self.owner.replace(owner) {
            earlier.buffer.operations.remove(self);
        }
        if let Some(owner) = owner {
            owner.buffer.operations.push_back(self);
        }
    }
}

impl Member<AS_OWNED> for Operation {
    fn links(&self) -> &Links<Self> {
        &self.owned
    }
}

impl Ref<Slot> {
    /// The operation whose frame is in this slot.
    #[allow(unsafe_code)]
    #[inline]
    pub fn operation(self) -> Option<Ref<Operation>> {
        let start = self.address() & !(align_of::<Operation>() - 1);
        // SAFETY: only `Operation::new` sets this holder, and an operation lies within its alignment.
        (self.held_by.get() == Holder::Operation).then(|| unsafe { Ref::at(start) })
    }
}
