//! Receiving the faults of foreign threads, and answering them.
//!
//! The right to answer the latest fault stays in the receiving thread, and its answer goes along with
//! the next receive. Only a fault that is still open by then has its right saved to a slot.

use super::alarm::Alarm;
use crate::cap::{Capability, Endpoint};
use crate::memory::{Owned, Slot};
use crate::reactor::Listener;
use crate::sync::WakerCell;
use crate::syscall::{self, Invocation, direct};
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use rel4_sys::boot_info::slot::CNODE;
use rel4_sys::fault::{Access, FaultLabel};
use rel4_sys::label::Label;
use rel4_sys::message::{MessageInfo, REGISTER_WORDS};
use rel4_sys::syscall::Syscall as Trap;
use rel4_sys::trap::{self, Registers};
use slab::Slab;

const ECALL_BYTES: usize = 4;
/// The most faults that one look takes in while the loop has other work.
const BUSY_RECEIVES: usize = 16;

/// A foreign thread's `ecall`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Syscall {
    /// `a7`.
    pub number: usize,
    /// `a0` to `a5`.
    pub arguments: [usize; 6],
}

/// Why a foreign thread waits.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event {
    /// It has made a syscall.
    Syscall(Syscall),
    /// Its [`Space`](super::Space) does not allow this access.
    Memory {
        /// The address that it touched.
        address: usize,
        /// How it touched it.
        access: Access,
    },
    /// Any other exception, such as an illegal instruction.
    Exception {
        /// The value of `scause`.
        cause: usize,
        /// The address of the instruction.
        pc: usize,
    },
}

/// Where the right to answer a thread is.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    /// There is none: it runs, or its fault has not been received.
    Running,
    /// There is none, and it needs a resume.
    Stopped,
    /// In the receiving thread.
    Latest,
    /// In its slot.
    Saved,
}

/// The message that answers a fault.
#[derive(Clone, Copy)]
pub struct Answer {
    length: usize,
    words: [usize; REGISTER_WORDS],
    /// Those that go in the IPC buffer.
    more: [usize; 2],
}

impl Answer {
    /// The thread goes on with its registers as they are.
    pub const REPEAT: Self = Self {
        length: 0,
        words: [0; _],
        more: [0; _],
    };

    /// The thread goes on after its `ecall`, whose fault had these first words.
    #[inline(always)]
    pub fn of_syscall([pc, sp, ra, _]: [usize; REGISTER_WORDS], result: usize) -> Self {
        Self {
            length: REGISTER_WORDS,
            words: [pc.wrapping_add(ECALL_BYTES), sp, ra, result],
            more: [0; _],
        }
    }

    /// The thread, which has made a syscall, goes on with this pc, `sp`, `ra` and `a0` to `a2`.
    #[inline(always)]
    pub fn of_call([pc, sp, ra, first, second, third]: [usize; 6]) -> Self {
        Self {
            length: REGISTER_WORDS + 2,
            words: [pc, sp, ra, first],
            more: [second, third],
        }
    }

    #[inline(always)]
    fn send(self, how: Trap, cptr: usize) -> Registers {
        if self.length > REGISTER_WORDS {
            // SAFETY: it is used only for this copy.
            let words = &mut unsafe { direct::ipc_buffer() }.words;
            [words[REGISTER_WORDS], words[REGISTER_WORDS + 1]] = self.more;
        }
        let registers = Registers {
            first: cptr,
            // A signal leaves the label 0, which no fault has.
            info: MessageInfo::new(0, 0, self.length),
            words: self.words,
        };
        // SAFETY: the answer goes only to a foreign thread, and nothing borrows the IPC buffer.
        unsafe { trap::syscall(how, registers) }
    }
}

/// What the receiver knows of a thread.
pub struct Sender {
    pub token: Cell<usize>,
    pub state: Cell<State>,
    pub event: Cell<Option<Event>>,
    /// The first words of its latest fault.
    pub words: Cell<[usize; REGISTER_WORDS]>,
    pub task: WakerCell,
    pub reply_slot: Slot,
}

pub struct Receiver {
    pub endpoint: Owned<Endpoint>,
    /// By badge.
    pub senders: RefCell<Slab<Rc<Sender>>>,
    alarm: Alarm,
    /// The sender in the state `Latest`.
    latest: Cell<Option<Rc<Sender>>>,
    /// The answer to the latest fault, once there is one.
    answer: Cell<Option<Answer>>,
}

impl Receiver {
    pub fn new(endpoint: Owned<Endpoint>, alarm: Alarm) -> Self {
        Self {
            endpoint,
            senders: RefCell::default(),
            alarm,
            latest: Cell::new(None),
            answer: Cell::new(None),
        }
    }

    /// Answers the fault of a sender that has one.
    #[inline(always)]
    pub fn answer(&self, sender: &Sender, answer: Answer) {
        sender.event.set(None);
        match sender.state.replace(State::Running) {
            State::Latest => {
                self.latest.set(None);
                self.answer.set(Some(answer));
            }
            State::Saved => {
                syscall::drain();
                answer.send(Trap::Send, sender.reply_slot.cptr());
            }
            State::Running | State::Stopped => panic!("the thread waits for no answer"),
        }
    }

    /// Sends the answer that waits for the next receive, so that its thread's registers are up to date.
    pub fn send_answer(&self) {
        if let Some(answer) = self.answer.take() {
            syscall::drain();
            answer.send(Trap::Reply, 0);
        }
    }

    /// Forgets the fault of a sender that has been suspended, which has deleted the right to answer it.
    pub fn cancel(&self, sender: &Sender) {
        sender.event.set(None);
        if sender.state.replace(State::Stopped) == State::Latest {
            self.latest.set(None);
        }
    }

    #[inline(always)]
    fn save_latest(&self) {
        if let Some(sender) = self.latest.take() {
            let words = [sender.reply_slot.cptr(), usize::BITS as usize];
            // SAFETY: the slot is the sender's own, and has no handles.
            let save = unsafe { Invocation::new(CNODE, Label::CNodeSaveCaller, [], words) };
            save.trap().expect("the slot is empty");
            sender.state.set(State::Saved);
        }
    }

    /// Hands a fault to its thread's task.
    #[inline(always)]
    fn deliver(&self, message: &Registers, event: Event) {
        let sender = self.senders.borrow()[message.first].clone();
        sender.state.set(State::Latest);
        sender.words.set(message.words);
        sender.event.set(Some(event));
        sender.task.wake();
        self.latest.set(Some(sender));
    }
}

#[inline(always)]
fn syscall_in(message: &Registers) -> Syscall {
    // SAFETY: it is used only for this copy.
    let rest = &unsafe { direct::ipc_buffer() }.words;
    Syscall {
        number: rest[10],
        arguments: [
            message.words[3],
            rest[4],
            rest[5],
            rest[6],
            rest[7],
            rest[8],
        ],
    }
}

#[inline(always)]
fn event_in(message: &Registers) -> Event {
    let [pc, second, third, fourth] = message.words;
    match (
        FaultLabel::from_raw(message.info.label()),
        Access::from_raw(fourth),
    ) {
        (Some(FaultLabel::UnknownSyscall), _) => Event::Syscall(syscall_in(message)),
        (Some(FaultLabel::Memory), Some(access)) => Event::Memory {
            address: second,
            access,
        },
        // A foreign thread makes no call that could be a capability fault.
        _ => Event::Exception { cause: third, pc },
    }
}

/// A receiver, and what answers some syscalls without a task.
pub struct Listening<F> {
    pub receiver: &'static Receiver,
    pub at_once: F,
}

impl<F: Fn(usize, &Syscall) -> Option<usize>> Listener for Listening<F> {
    fn receive(&self, deadline: Option<u64>) -> usize {
        let receiver = self.receiver;
        let endpoint = receiver.endpoint.cptr();
        if let Some(deadline) = deadline {
            receiver.alarm.set(deadline);
        }
        receiver.save_latest();
        let mut message = match receiver.answer.take() {
            Some(answer) => answer.send(Trap::ReplyRecv, endpoint),
            None => Answer::REPEAT.send(Trap::Recv, endpoint),
        };
        while message.info.label() == FaultLabel::UnknownSyscall as usize {
            let token = receiver.senders.borrow()[message.first].token.get();
            let syscall = syscall_in(&message);
            let Some(result) = (self.at_once)(token, &syscall) else {
                receiver.deliver(&message, Event::Syscall(syscall));
                return 0;
            };
            message = Answer::of_syscall(message.words, result).send(Trap::ReplyRecv, endpoint);
        }
        if message.info.label() == 0 {
            return message.first;
        }
        receiver.deliver(&message, event_in(&message));
        0
    }

    fn before_blocking(&self) {
        self.receiver.send_answer();
        self.receiver.save_latest();
    }

    fn try_receive(&self) -> usize {
        let receiver = self.receiver;
        receiver.send_answer();
        for _ in 0..BUSY_RECEIVES {
            receiver.save_latest();
            let message = Answer::REPEAT.send(Trap::NBRecv, receiver.endpoint.cptr());
            if message.info.label() == 0 {
                return message.first;
            }
            receiver.deliver(&message, event_in(&message));
        }
        0
    }
}
