//! Syscalls: which one, and on what.

use super::Kernel;
use crate::invoke::{self, Failure, Invocation, Reply};
use crate::object::cap::Cap;
use crate::object::context::register::{A0, A7, PC};
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, Thread};
use rel4_sys::error::LookupFailure;
use rel4_sys::fault::Fault;
use rel4_sys::message::{CONTEXT_WORDS, MAX_CAPS, MAX_WORDS, MessageInfo, REGISTER_WORDS};
use rel4_sys::object::Rights;
use rel4_sys::syscall::Syscall;

/// The most words that any invocation reads: those of WriteRegisters.
const MAX_INVOCATION_WORDS: usize = 2 + CONTEXT_WORDS;

/// Enough for every invocation that is made often.
const SHORT_INVOCATION_WORDS: usize = 6;

/// How much a sender is prepared to wait for.
#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Nothing,
    Receiver,
    Reply,
}

/// The slots of a message's extra capabilities.
pub struct ExtraCaps {
    slots: [Ref<Slot>; MAX_CAPS],
    count: usize,
}

impl ExtraCaps {
    /// Looks up capability addresses. A failure comes with the address.
    #[inline(always)]
    pub fn find(
        thread: Ref<Thread>,
        cptrs: impl Iterator<Item = usize>,
    ) -> Result<Self, (usize, LookupFailure)> {
        let mut caps = Self {
            slots: [thread.slot(Role::CSpace); _],
            count: 0,
        };
        for (slot, cptr) in caps.slots.iter_mut().zip(cptrs) {
            *slot = thread.lookup(cptr).map_err(|failure| (cptr, failure))?;
            caps.count += 1;
        }
        Ok(caps)
    }

    /// Looks up those of the message that the thread is sending.
    #[inline(always)]
    pub fn of_message(thread: Ref<Thread>) -> Result<Self, (usize, LookupFailure)> {
        let cptrs = match thread.send_buffer.get() {
            Some(buffer) => &buffer.get().caps_or_badges[..thread.context.info().caps()],
            None => &[],
        };
        Self::find(thread, cptrs.iter().map(|cptr| cptr.get()))
    }

    #[inline]
    pub fn slots(&self) -> &[Ref<Slot>] {
        &self.slots[..self.count]
    }
}

impl Kernel {
    #[inline(always)]
    pub(super) fn syscall(&self, thread: Ref<Thread>) {
        thread.context.step();
        let number = thread.context.get(A7).cast_signed();
        // Not a `match`, whose jump table costs more than these comparisons.
        if number == Syscall::Call as isize {
            if self.fast_call(thread).is_none() {
                self.send_syscall(thread, Patience::Reply);
            }
            return;
        }
        let done = (number == Syscall::ReplyRecv as isize
            && self.fast_reply_receive(thread).is_some())
            || (number == Syscall::Sleep as isize && self.fast_sleep(thread).is_some());
        if !done {
            self.general_syscall(thread, number);
        }
    }

    #[inline(never)]
    fn general_syscall(&self, thread: Ref<Thread>, number: isize) {
        let extensions = self.options().extensions;
        match Syscall::from_raw(number) {
            Some(Syscall::Sleep) if extensions => self.sleep(thread),

            Some(Syscall::Send) => self.send_syscall(thread, Patience::Receiver),
            Some(Syscall::NBSend) => self.send_syscall(thread, Patience::Nothing),
            Some(Syscall::Recv) => self.receive_syscall(thread, true),
            Some(Syscall::NBRecv) => self.receive_syscall(thread, false),
            Some(Syscall::Reply) => self.reply(thread, thread.slot(Role::Reply)),
            Some(Syscall::ReplyRecv) => {
                self.reply(thread, thread.slot(Role::Reply));
                self.receive_syscall(thread, true);
            }
            Some(Syscall::Yield) => self.end_turn(),
            Some(syscall) if self.debug_syscall(thread, syscall) => {}
            _ => {
                thread.context.rewind();
                let pc = thread.context.get(PC);
                self.fault(thread, Fault::UnknownSyscall { pc, number });
            }
        }
    }

    #[inline(never)]
    fn send_syscall(&self, thread: Ref<Thread>, patience: Patience) {
        let cptr = thread.context.get(A0);
        let slot = thread.lookup(cptr).map_err(|failure| (cptr, failure));
        let (slot, caps) = match slot.and_then(|slot| Ok((slot, ExtraCaps::of_message(thread)?))) {
            Ok(found) => found,
            Err(_) if patience == Patience::Nothing => return,
            Err((cptr, failure)) => return self.cap_fault(thread, cptr, false, failure),
        };
        match slot.cap() {
            Cap::Endpoint {
                rights,
                endpoint,
                badge,
            } if rights.allow(Rights::WRITE) => {
                self.send(thread, endpoint, badge, rights, patience);
            }
            Cap::Notification {
                rights,
                notification,
                badge,
            } if rights.allow(Rights::WRITE) => self.signal(notification, badge),
            Cap::Reply { .. } => self.reply(thread, slot),
            _ => self.invoke_by_trap(thread, slot, caps.slots(), patience == Patience::Reply),
        }
    }

    #[inline(never)]
    fn receive_syscall(&self, thread: Ref<Thread>, blocking: bool) {
        let cptr = thread.context.get(A0);
        let failure = match thread.lookup(cptr).map(|slot| slot.cap()) {
            Ok(Cap::Endpoint {
                rights, endpoint, ..
            }) if rights.allow(Rights::READ) => {
                return self.receive(thread, endpoint, rights.allow(Rights::GRANT), blocking);
            }
            Ok(Cap::Notification {
                rights,
                notification,
                ..
            }) if rights.allow(Rights::READ)
                && notification.bound.get().is_none_or(|bound| bound == thread) =>
            {
                return self.wait(thread, notification, blocking);
            }
            Ok(_) => LookupFailure::MissingCapability { bits_left: 0 },
            Err(failure) => failure,
        };
        self.cap_fault(thread, cptr, true, failure);
    }

    #[inline]
    fn invoke_by_trap(&self, caller: Ref<Thread>, slot: Ref<Slot>, caps: &[Ref<Slot>], call: bool) {
        let info = caller.context.info();
        let (short, long): (
            [usize; SHORT_INVOCATION_WORDS],
            [usize; MAX_INVOCATION_WORDS],
        );
        let length = match caller.send_buffer.get() {
            Some(_) => info.length().min(MAX_INVOCATION_WORDS),
            None => info.length().min(REGISTER_WORDS),
        };
        let words = if length <= SHORT_INVOCATION_WORDS {
            short = caller.first_words();
            &short[..length]
        } else {
            long = caller.first_words();
            &long[..length]
        };
        let invocation = Invocation {
            caller,
            slot,
            label: info.label(),
            words,
            caps,
            reply_room: MAX_WORDS,
        };
        let outcome = invoke::perform(self, &invocation);
        self.finish_shootdown();
        // As in seL4, a thread that stops itself gets no reply, and makes the call again if resumed.
        let reply = match outcome {
            _ if caller.is_inactive() => return caller.context.rewind(),
            Err(Failure::Preempted) => return caller.context.rewind(),
            _ if !call => return,
            Ok(Reply::Empty) => MessageInfo::default(),
            Ok(Reply::Word(word)) => MessageInfo::new(0, 0, caller.store_message([word])),
            Ok(reply) => MessageInfo::new(0, 0, caller.store_message(reply.words())),
            Err(Failure::Error(error)) => {
                let (label, words, length) = error.encode();
                MessageInfo::new(
                    label,
                    0,
                    caller.store_message(words.into_iter().take(length)),
                )
            }
        };
        caller.context.receive(0, reply);
    }
}
