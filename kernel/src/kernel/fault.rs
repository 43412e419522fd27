//! Faults: a call on the thread's behalf to its handler, and what the reply does.

use super::Kernel;
use super::syscall::Patience;
use crate::machine::console;
use crate::object::cap::Cap;
use crate::object::context::register::{A0, A7, PC, RA, SP};
use crate::object::reference::Ref;
use crate::object::thread::{State, Thread};
use rel4_sys::error::LookupFailure;
use rel4_sys::fault::{Access, Fault, FaultLabel};
use rel4_sys::message::MessageInfo;
use rel4_sys::object::Rights;

/// The registers after the pc that a fault reports, and that its reply may overwrite.
fn exposed_registers(fault: Fault) -> impl Iterator<Item = usize> {
    let count = match fault {
        Fault::UnknownSyscall { .. } => usize::MAX,
        _ => 1,
    };
    [SP, RA].into_iter().chain(A0..A7).take(count)
}

impl Kernel {
    /// Reports a fault of the current thread, whose pc is at the faulting instruction.
    #[cold]
    pub(super) fn fault(&self, thread: Ref<Thread>, fault: Fault) {
        thread.context.jump(thread.context.get(PC));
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
                self.send(thread, endpoint, badge, rights, Patience::Reply);
            }
            _ => {
                console::report(format_args!("{} stopped: {fault}", thread.display()));
                self.block(thread, State::Inactive);
            }
        }
    }

    #[cold]
    pub(super) fn cap_fault(
        &self,
        thread: Ref<Thread>,
        cptr: usize,
        receiving: bool,
        failure: LookupFailure,
    ) {
        thread.context.rewind();
        let fault = Fault::Capability {
            pc: thread.context.get(PC),
            cptr,
            receiving,
            failure,
        };
        self.fault(thread, fault);
    }

    /// Applies the message of `handler` to the thread that faulted.
    #[cold]
    pub(super) fn answer_fault(&self, handler: Ref<Thread>, thread: Ref<Thread>) {
        if let Some(fault @ (Fault::UnknownSyscall { .. } | Fault::UserException { .. })) =
            thread.fault.take()
        {
            let mut words = handler.message();
            if let Some(pc) = words.next() {
                thread.context.jump(pc);
            }
            for (register, word) in exposed_registers(fault).zip(words) {
                thread.context.set(register, word);
            }
            if handler.context.info().label() != 0 {
                return thread.state.set(State::Inactive);
            }
        }
        self.wake(thread);
    }
}

/// Gives `handler` the words that describe the fault of `thread`.
#[cold]
pub fn store_report(thread: Ref<Thread>, fault: Fault, handler: Ref<Thread>) -> MessageInfo {
    let pc = thread.context.get(PC);
    let exposed = exposed_registers(fault).map(|register| thread.context.get(register));
    let registers = [pc].into_iter().chain(exposed);
    let (label, length) = match fault {
        Fault::Capability {
            cptr,
            receiving,
            failure,
            ..
        } => {
            let (details, count) = failure.encode();
            let words = [pc, cptr, receiving.into()].into_iter();
            let words = words.chain(details.into_iter().take(count));
            (FaultLabel::Capability, handler.store_message(words))
        }
        Fault::UnknownSyscall { number, .. } => {
            let words = registers.chain([number.cast_unsigned()]);
            (FaultLabel::UnknownSyscall, handler.store_message(words))
        }
        Fault::UserException { cause, .. } => {
            let words = registers.chain([cause, 0]);
            (FaultLabel::UserException, handler.store_message(words))
        }
        Fault::Memory {
            address, access, ..
        } => {
            let words = [
                pc,
                address,
                (access == Access::Fetch).into(),
                access as usize,
            ];
            (FaultLabel::Memory, handler.store_message(words))
        }
        _ => unreachable!("the kernel raises no {fault:?}"),
    };
    MessageInfo::new(label as usize, 0, length)
}
