//! Attaching a thread to a UINTC, and the invocations of a sender table.

use super::{DONE, Failure, ILLEGAL, Invocation, Outcome, invalid_cap, require, require_range};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::lookup::require_empty;
use crate::object::reference::Ref;
use crate::object::uintc::SenderTable;
use crate::{cspace, scheduler, uintc};
use rel4_sys::error::KernelError;
use rel4_sys::extension::{MAX_SENT_VECTOR, SENDER_ENTRIES};
use rel4_sys::label::Label;
use rel4_sys::object::Rights;

/// Gives a thread a receiver and a sender table.
pub fn attach(k: &Kernel, call: &Invocation<'_>) -> Outcome {
    let [_, receiver, table] = call.caps()?;
    let thread = call.thread_argument()?;
    let Cap::UintrReceiver(receiver) = receiver.cap() else {
        return Err(invalid_cap(2));
    };
    let Cap::SenderTable(table) = table.cap() else {
        return Err(invalid_cap(3));
    };
    let are_unused = receiver.thread.get().is_none() && table.thread.get().is_none();
    require(are_unused && !thread.is_attached(), ILLEGAL)?;
    let number = uintc::free_number(k).ok_or(KernelError::NotEnoughMemory { free: 0 })?;
    scheduler::evict(k, thread);
    uintc::assign(k, thread, receiver, table, number);
    DONE
}

pub fn invoke_table(
    k: &Kernel,
    call: &Invocation<'_>,
    label: Label,
    table: Ref<SenderTable>,
) -> Outcome {
    match label {
        Label::SenderTableSet => set(k, call, table),
        Label::SenderTableClear => {
            cspace::delete(k, table.slots().get(index(call)?));
            // The entry may have held the last capability to its notification, whose waiters restart.
            cspace::deleting(k, call.caller, || Ok(()))?;
            DONE
        }
        _ => Err(ILLEGAL),
    }
}

fn index(call: &Invocation<'_>) -> Result<usize, Failure> {
    let [index] = call.words()?;
    require_range(index, 0, SENDER_ENTRIES - 1)?;
    Ok(index)
}

/// Has an entry do what a signal to the notification would do to its running thread.
fn set(k: &Kernel, call: &Invocation<'_>, table: Ref<SenderTable>) -> Outcome {
    let ([authority], index) = (call.caps()?, index(call)?);
    let (notification, badge) = match authority.cap() {
        Cap::Notification {
            rights,
            notification,
            badge,
        } if rights.allow(Rights::WRITE) && badge.is_power_of_two() => (notification, badge),
        _ => return Err(invalid_cap(1)),
    };
    let vector = badge.trailing_zeros() as u16;
    require_range(vector.into(), 1, MAX_SENT_VECTOR)?;
    let receiver = notification
        .bound
        .get()
        .and_then(|thread| thread.receiver());
    let receiver = receiver.ok_or(ILLEGAL)?;
    require_empty(table.slots().get(index))?;
    uintc::set_entry(k, table, index, authority, receiver, vector);
    DONE
}
