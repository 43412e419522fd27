//! Faults: a call on the thread's behalf to its handler, and what the reply does.

use super::endpoint::{self, SendMode};
use super::party::Party;
use super::transfer::{self, fault_registers};
use crate::arch::console;
use crate::object::cap::Cap;
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use crate::scheduler::{self, Scheduling};
use rel4_sys::error::LookupFailure;
use rel4_sys::fault::Fault;
use rel4_sys::object::Rights;

/// Reports a fault of the current thread, whose pc is at the faulting instruction.
#[cold]
pub fn raise(k: &impl Scheduling, thread: Ref<Thread>, fault: Fault) {
    thread.context.jump(thread.context.pc());
    match thread
        .lookup(thread.fault_handler.get())
        .map(|slot| slot.cap())
    {
        Ok(Cap::Endpoint {
            rights,
            endpoint,
            badge,
        }) if rights.allow(Rights::WRITE) && rights.allow_reply() => {
            thread.fault.set(Some(fault));
            endpoint::send(k, thread, endpoint, badge, rights, SendMode::Call);
        }
        _ => {
            console::report(format_args!("{} stopped: {fault}", thread.display()));
            scheduler::block(k, thread, State::Inactive);
        }
    }
}

/// Reports that a capability address in the current thread's syscall did not resolve.
#[cold]
pub fn raise_for_cap(
    k: &impl Scheduling,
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
#[cold]
pub(super) fn answer(k: &impl Scheduling, handler: impl Party, thread: Ref<Thread>) {
    if let Some(fault @ (Fault::UnknownSyscall { .. } | Fault::UserException { .. })) =
        thread.fault.take()
    {
        let info = handler.info();
        let mut words = transfer::words(handler, info);
        if let Some(pc) = words.next() {
            thread.context.jump(pc);
        }
        for (register, word) in fault_registers(&thread, fault).zip(words) {
            register.set(word);
        }
        if info.label() != 0 {
            return thread.state.set(State::Inactive);
        }
    }
    scheduler::wake(k, thread);
}
