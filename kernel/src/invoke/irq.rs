//! The invocations of IRQ control and IRQ handlers.

use super::{DONE, ILLEGAL, Invocation, Outcome, invalid_cap, require, require_range};
use crate::arch::interrupts;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::lookup::find_empty;
use crate::{cspace, irq};
use rel4_sys::error::KernelError;
use rel4_sys::extension::MAX_VECTOR;
use rel4_sys::label::Label;
use rel4_sys::object::Rights;

pub fn invoke_control(k: &Kernel, call: &Invocation<'_>, label: Label) -> Outcome {
    let [irq, edge, index, depth] = match label {
        Label::IrqControlGet => call
            .words()
            .map(|[irq, index, depth]| [irq, 0, index, depth])?,
        Label::IrqControlGetTrigger => call.words()?,
        _ => return Err(ILLEGAL),
    };
    let [root] = call.caps()?;
    require_range(irq, 1, interrupts::sources())?;
    let irq = irq as u8;
    require(!irq::has_handler(k, irq), KernelError::RevokeFirst)?;
    find_empty(root.cap(), index, depth)?.insert_child(Cap::IrqHandler(irq), call.slot);
    irq::add_handler(k, irq, edge != 0);
    DONE
}

pub fn invoke_handler(k: &Kernel, call: &Invocation<'_>, label: Label, irq: u8) -> Outcome {
    match label {
        Label::IrqHandlerAck => {
            irq::acknowledge(k, irq);
            return DONE;
        }
        Label::IrqHandlerClear => cspace::clear_irq(k, irq),
        Label::IrqHandlerSetNotification => {
            let [slot] = call.caps()?;
            let listener = match slot.cap() {
                Cap::Notification {
                    rights,
                    notification,
                    ..
                } if rights.allow(Rights::WRITE) => notification.bound.get(),
                _ => return Err(invalid_cap(0)),
            };
            cspace::clear_irq(k, irq);
            irq::connect(k, irq, slot, listener.unwrap_or(call.caller).core());
        }
        Label::IrqHandlerRoute => {
            let [vector] = call.words()?;
            let thread = call.thread_argument()?;
            require_range(vector, 1, MAX_VECTOR)?;
            let file = thread.file().ok_or(ILLEGAL)?;
            cspace::clear_irq(k, irq);
            irq::route(k, irq, thread, file, vector);
        }
        _ => return Err(ILLEGAL),
    }
    // The source may have held the last capability to its old notification, whose waiters restart.
    cspace::deleting(k, call.caller, || Ok(()))?;
    DONE
}
