//! One side of a message: a thread, or an operation in a thread's place.

use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{State, Thread};
use crate::object::waiter::Waiter;
use crate::scheduler::{self, Scheduling};
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::fault::Fault;
use rel4_sys::message::MessageInfo;

/// What the rules of IPC need of either side. They are written once, so a peer cannot tell which it has.
pub trait Party: Copy {
    fn as_waiter(self) -> Ref<Waiter>;
    /// The thread whose CSpace its capability addresses refer to.
    fn thread(self) -> Ref<Thread>;
    /// Where it keeps the right to answer the call that it is receiving.
    fn claim_reply_slot(self) -> Ref<Slot>;
    /// The fault that it reports in place of a message.
    fn fault(self) -> Option<Fault>;

    /// Describes its message. User space may change this at any time, so read it once.
    fn info(self) -> MessageInfo;
    /// One of the words that a thread has in registers.
    fn first_word(self, index: usize) -> usize;
    fn set_first_word(self, index: usize, word: usize);
    fn send_buffer(self) -> Option<Ref<SharedIpcBuffer>>;
    fn receive_buffer(self) -> Option<Ref<SharedIpcBuffer>>;
    /// Completes a message whose words are in place.
    fn set_received(self, badge: usize, info: MessageInfo);

    fn set_state(self, state: State);
    /// Its request, which is being made, has to wait.
    fn start_waiting(self, k: &impl Scheduling);
    /// Its request has succeeded as it was made.
    fn succeed_at_once(self, k: &impl Scheduling);
    /// Its request has succeeded after a wait.
    fn succeed(self, k: &impl Scheduling);
    /// Its call was received, and gives no right to answer.
    fn stay_unanswered(self, k: &impl Scheduling);
}

impl Party for Ref<Thread> {
    #[inline(always)]
    fn as_waiter(self) -> Ref<Waiter> {
        self.waiter()
    }

    #[inline(always)]
    fn thread(self) -> Ref<Thread> {
        self
    }

    #[inline(always)]
    fn claim_reply_slot(self) -> Ref<Slot> {
        match self.uses_mcs_abi() {
            true => (self.mcs.reply_object.take()).expect("the receive has a reply object"),
            false => self.reply_slot(),
        }
    }

    #[inline(always)]
    fn fault(self) -> Option<Fault> {
        self.fault.get()
    }

    #[inline(always)]
    fn info(self) -> MessageInfo {
        self.context.info()
    }

    #[inline(always)]
    fn first_word(self, index: usize) -> usize {
        self.context.words()[index].get()
    }

    #[inline(always)]
    fn set_first_word(self, index: usize, word: usize) {
        self.context.words()[index].set(word);
    }

    #[inline(always)]
    fn send_buffer(self) -> Option<Ref<SharedIpcBuffer>> {
        self.send_buffer.get()
    }

    #[inline(always)]
    fn receive_buffer(self) -> Option<Ref<SharedIpcBuffer>> {
        self.receive_buffer.get()
    }

    #[inline(always)]
    fn set_received(self, badge: usize, info: MessageInfo) {
        self.context.receive(badge, info);
    }

    #[inline(always)]
    fn set_state(self, state: State) {
        self.state.set(state);
    }

    #[inline(always)]
    fn start_waiting(self, k: &impl Scheduling) {
        k.scheduler().request_reschedule();
    }

    #[inline(always)]
    fn succeed_at_once(self, _: &impl Scheduling) {}

    #[inline(always)]
    fn succeed(self, k: &impl Scheduling) {
        scheduler::wake(k, self);
    }

    fn stay_unanswered(self, _: &impl Scheduling) {
        self.context.rewind();
        self.state.set(State::Inactive);
    }
}
