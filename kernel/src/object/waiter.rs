//! What a thread and an operation have in common: a place in a queue, and a reply to wait for.
#![allow(unsafe_code)]

use super::operation::Operation;
use super::queue::{AS_WAITER, Links, Member};
use super::reference::{Link, Ref};
use super::slot::Slot;
use super::thread::{State, Thread};
use core::cell::Cell;
use core::mem::offset_of;

/// A field of a [`Thread`] or of an [`Operation`]. There is none outside of those.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Waiter {
    links: Links<Self>,
    /// The slot that holds the right to answer its call.
    pub reply_slot: Link<Slot>,
    is_operation: bool,
    /// Under MCS, the priority by which it has its place in a queue.
    pub priority: Cell<u8>,
}

/// The object that a [`Waiter`] is a field of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Object {
    Thread(Ref<Thread>),
    Operation(Ref<Operation>),
}

impl Waiter {
    /// The default is a thread's.
    pub(super) fn of_operation() -> Self {
        Self {
            is_operation: true,
            ..Self::default()
        }
    }
}

impl Member<AS_WAITER> for Waiter {
    #[inline(always)]
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Ref<Waiter> {
    #[inline(always)]
    pub fn object(self) -> Object {
        // SAFETY: a `Ref<Waiter>` comes only from the two `waiter` methods below, so it points at
        // that field of an object, and `is_operation` says of which kind.
        unsafe {
            match self.is_operation {
                true => Object::Operation(self.whole::<_, { offset_of!(Operation, waiter) }>()),
                false => Object::Thread(self.whole::<_, { offset_of!(Thread, waiter) }>()),
            }
        }
    }

    #[inline(always)]
    pub fn state(self) -> State {
        match self.object() {
            Object::Thread(thread) => thread.state.get(),
            Object::Operation(operation) => operation.state.get(),
        }
    }

    #[inline(always)]
    pub fn is_sending(self) -> bool {
        matches!(self.state(), State::Sending { .. })
    }

    /// An operation has its owner's.
    pub(super) fn current_priority(self) -> u8 {
        match self.object() {
            Object::Thread(thread) => thread.priority.get(),
            Object::Operation(operation) => operation
                .owner
                .get()
                .map_or(0, |owner| owner.priority.get()),
        }
    }

    /// For the first or the last waiter of a priority in a queue, the other of the two.
    pub(super) fn other_end(self) -> Self {
        let end = match self.object() {
            Object::Thread(thread) => thread.other_end.get(),
            Object::Operation(operation) => operation.other_end.get(),
        };
        end.expect("a waiter is paired when it becomes an end")
    }

    /// Makes these two, which may be one, the ends of their priority.
    pub(super) fn pair_with(self, other: Self) {
        for (end, opposite) in [(self, other), (other, self)] {
            match end.object() {
                Object::Thread(thread) => thread.other_end.set(Some(opposite)),
                Object::Operation(operation) => operation.other_end.set(Some(opposite)),
            }
        }
    }
}

impl Ref<Thread> {
    #[inline(always)]
    pub fn waiter(self) -> Ref<Waiter> {
        // SAFETY: that is the field's offset.
        unsafe { self.field::<_, { offset_of!(Thread, waiter) }>() }
    }
}

impl Ref<Operation> {
    #[inline(always)]
    pub fn waiter(self) -> Ref<Waiter> {
        // SAFETY: that is the field's offset.
        unsafe { self.field::<_, { offset_of!(Operation, waiter) }>() }
    }
}
