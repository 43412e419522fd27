//! Faults: a call on the thread's behalf to its handler, and what the reply does.

use super::endpoint::{self, SendMode};
use super::party::Party;
use super::{Ipc, transfer};
use crate::abi::IS_MCS;
use crate::arch::console;
use crate::object::cap::{Cap, CapRights};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::{Role, State, Thread};
use crate::scheduler::{self, Scheduling};
use rel4_sys::error::LookupFailure;
use rel4_sys::fault::{FAULT_REGISTERS, Fault};
use rel4_sys::message::{CONTEXT_WORDS, MessageInfo};
use rel4_sys::object::Rights;

/// Reports a fault of the current thread, whose pc is at the faulting instruction.
#[cold]
pub fn raise(k: &impl Ipc, thread: Ref<Thread>, fault: Fault) {
    if let Some((endpoint, rights, badge)) = handler(thread) {
        record(thread, fault);
        endpoint::send(k, thread, endpoint, badge, rights, SendMode::Call);
    } else {
        thread.context.jump(thread.context.pc());
        console::report(format_args!("{} stopped: {fault}", thread.display()));
        scheduler::block(k, thread, State::Inactive);
    }
}

/// The endpoint for the thread's faults, with its rights and badge, if it can call that.
#[inline(always)]
pub(super) fn handler(thread: Ref<Thread>) -> Option<(Ref<WaitQueue>, CapRights, usize)> {
    let (own, cptr) = (
        thread.own_slot(Role::FaultHandler),
        thread.fault_handler.get(),
    );
    if IS_MCS && cptr == 0 && (thread.uses_mcs_abi() || !own.is_empty()) {
        return callable(own.cap());
    }
    callable(thread.find(cptr)?.cap())
}

/// The endpoint, the rights and the badge of a capability that faults can be sent through.
#[inline(always)]
pub fn callable(handler: Cap) -> Option<(Ref<WaitQueue>, CapRights, usize)> {
    match handler {
        Cap::Endpoint {
            rights,
            endpoint,
            badge,
        } if rights.allow(Rights::WRITE) && rights.allow_reply() => Some((endpoint, rights, badge)),
        _ => None,
    }
}

/// The fault of a thread whose pc is at an `ecall` that the kernel does not carry out.
#[inline(always)]
pub fn unknown_syscall(thread: Ref<Thread>) -> Fault {
    let (pc, number) = (thread.context.pc(), thread.context.syscall_number());
    Fault::UnknownSyscall { pc, number }
}

/// Makes the fault the thread's message.
#[inline(always)]
pub(super) fn record(thread: Ref<Thread>, fault: Fault) {
    thread.context.jump(thread.context.pc());
    thread.fault.set(Some(fault));
}

/// Reports that a capability address in the current thread's syscall did not resolve.
#[cold]
pub fn raise_for_cap(
    k: &impl Ipc,
    thread: Ref<Thread>,
    cptr: usize,
    receiving: bool,
    failure: LookupFailure,
) {
    thread.context.rewind();
    let fault = Fault::Capability {
        pc: thread.context.pc(),
        cptr,
        receiving,
        failure,
    };
    raise(k, thread, fault);
}

/// Applies the message of `handler` to the thread that faulted.
#[inline(never)]
pub(super) fn answer(k: &impl Scheduling, handler: impl Party, thread: Ref<Thread>) {
    let info = handler.info();
    let is_resumed = is_resumed_by(thread, info);
    apply_reply(handler, info, thread);
    match is_resumed {
        true => scheduler::wake(k, thread),
        false => thread.state.set(State::Inactive),
    }
}

/// Whether this reply lets a thread that has faulted run again.
#[inline(always)]
pub(super) fn is_resumed_by(thread: Ref<Thread>, reply: MessageInfo) -> bool {
    reply.label() == 0 || thread.fault.get().filter(takes_registers).is_none()
}

/// Ends the thread's fault, and gives it the registers in the reply.
#[inline(always)]
pub(super) fn apply_reply(handler: impl Party, reply: MessageInfo, thread: Ref<Thread>) {
    if let Some(fault) = thread.fault.take().filter(takes_registers) {
        let mut words = transfer::words(handler, reply);
        if IS_MCS && matches!(fault, Fault::Timeout { .. }) {
            let registers = (0..CONTEXT_WORDS).zip(words);
            return registers
                .for_each(|(position, word)| thread.context.set_user_word(position, word));
        }
        if let Some(pc) = words.next() {
            thread.context.jump(pc);
        }
        let count = match fault {
            Fault::UnknownSyscall { .. } => FAULT_REGISTERS,
            _ => 1,
        };
        let registers = thread.context.fault_registers();
        for (register, word) in registers.into_iter().take(count).zip(words) {
            register.set(word);
        }
    }
}

fn takes_registers(fault: &Fault) -> bool {
    matches!(
        fault,
        Fault::UnknownSyscall { .. } | Fault::UserException { .. }
    ) || (IS_MCS && matches!(fault, Fault::Timeout { .. }))
}
