//! An operation as a side of a message, and the ways in which it ends.

use super::notification::signal;
use super::party::Party;
use crate::object::operation::Operation;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{State, Thread};
use crate::object::waiter::Waiter;
use crate::scheduler::Scheduling;
use rel4_sys::extension::operation::{Buffer, SharedIpcBuffer, Status};
use rel4_sys::fault::Fault;
use rel4_sys::message::MessageInfo;

/// An operation with its buffer, and the thread for which it acts.
#[derive(Clone, Copy)]
pub struct Bound {
    pub operation: Ref<Operation>,
    buffer: Ref<Buffer>,
    thread: Ref<Thread>,
}

impl Bound {
    /// The operation as it acts for this thread. `None` without a buffer.
    #[inline(always)]
    pub fn for_thread(operation: Ref<Operation>, thread: Ref<Thread>) -> Option<Self> {
        Some(Self {
            operation,
            buffer: operation.buffer.get()?,
            thread,
        })
    }

    /// The operation as it acts for its owner, if it has one.
    #[inline(always)]
    pub fn for_owner(operation: Ref<Operation>) -> Option<Self> {
        Self::for_thread(operation, operation.owner.get()?)
    }

    /// The same for one that waits.
    #[inline(always)]
    pub fn waiting(operation: Ref<Operation>) -> Self {
        Self::for_owner(operation).expect("an operation that waits has an owner and a buffer")
    }

    /// Whether the status in the buffer allows a start.
    #[inline(always)]
    pub fn is_pending(self) -> bool {
        self.buffer.is_pending()
    }

    #[inline(always)]
    pub(super) fn set_badge(self, badge: usize) {
        self.buffer.badge.set(badge);
    }

    /// Ends an operation that is in no queue, and tells its owner.
    #[inline(always)]
    pub fn end(self, k: &impl Scheduling, status: Status) {
        if self.report(status)
            && let Some(notification) = self.thread.bound.get()
        {
            signal(k, notification, self.operation.badge.get());
        }
    }

    /// Like [`end`](Self::end), but only returns whether the owner needs a signal.
    #[inline(always)]
    pub(super) fn report(self, status: Status) -> bool {
        self.operation.state.set(State::Inactive);
        self.buffer.set_status(status);
        let token = self.operation.token.get().into();
        (self.thread.buffer.completions.get()).is_none_or(|set| set.insert(token))
    }

    #[inline(always)]
    fn message(self) -> Ref<SharedIpcBuffer> {
        self.buffer.part(|buffer| &buffer.message)
    }
}

impl Party for Bound {
    #[inline(always)]
    fn as_waiter(self) -> Ref<Waiter> {
        self.operation.waiter()
    }

    #[inline(always)]
    fn thread(self) -> Ref<Thread> {
        self.thread
    }

    #[inline(always)]
    fn claim_reply_slot(self) -> Ref<Slot> {
        self.operation.reply_slot()
    }

    #[inline(always)]
    fn fault(self) -> Option<Fault> {
        None
    }

    #[inline(always)]
    fn info(self) -> MessageInfo {
        MessageInfo(self.buffer.message.tag.get())
    }

    #[inline(always)]
    fn first_word(self, index: usize) -> usize {
        self.buffer.message.words[index].get()
    }

    #[inline(always)]
    fn set_first_word(self, index: usize, word: usize) {
        self.buffer.message.words[index].set(word);
    }

    #[inline(always)]
    fn send_buffer(self) -> Option<Ref<SharedIpcBuffer>> {
        Some(self.message())
    }

    #[inline(always)]
    fn receive_buffer(self) -> Option<Ref<SharedIpcBuffer>> {
        Some(self.message())
    }

    #[inline(always)]
    fn set_received(self, badge: usize, info: MessageInfo) {
        self.set_badge(badge);
        self.buffer.message.tag.set(info.0);
    }

    #[inline(always)]
    fn set_state(self, state: State) {
        self.operation.state.set(state);
    }

    #[inline(always)]
    fn start_waiting(self, _: &impl Scheduling) {}

    #[inline(always)]
    fn succeed_at_once(self, k: &impl Scheduling) {
        self.succeed(k);
    }

    #[inline(always)]
    fn succeed(self, k: &impl Scheduling) {
        self.end(k, Status::Done);
    }

    fn stay_unanswered(self, k: &impl Scheduling) {
        self.end(k, Status::Unanswered);
    }
}
