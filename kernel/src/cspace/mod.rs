//! Deleting and revoking capabilities, and destroying an object with its last one.

mod deferred;

use crate::abi::IS_MCS;
use crate::ipc::{self, Ipc, donation};
use crate::irq::{self, Irq};
use crate::object::cap::Cap;
use crate::object::operation::Operation;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{NO_DELETION, Role, Thread};
use crate::scheduler::preemption::{self, Preempted, Step, Work};
use crate::scheduler::{self, accounting, binding};
use crate::vspace::{self, VSpace};
use crate::{reply_object, threads, uintc};
use core::ops::Range;
use deferred::{Deferred, Piece};

/// Access to the state of capabilities, and to every subsystem whose objects a deletion can end.
pub trait CSpace: Ipc + Irq + VSpace {
    fn capabilities(&self) -> Ref<Capabilities>;
}

/// What all cores share.
#[repr(C)]
pub struct Capabilities {
    deferred: Deferred,
    /// Comes before every capability in the derivation list.
    head: Slot,
    /// Empty except in the middle of an invocation.
    spare: Slot,
}

impl Capabilities {
    pub const fn new() -> Self {
        Self {
            deferred: Deferred::new(),
            head: Slot::new(),
            spare: Slot::new(),
        }
    }
}

/// The empty slot at which the derivation list starts.
pub fn list_head(k: &impl CSpace) -> Ref<Slot> {
    k.capabilities().part(|all| &all.head)
}

/// An empty slot, which the caller must leave empty.
pub fn spare_slot(k: &impl CSpace) -> Ref<Slot> {
    k.capabilities().part(|all| &all.spare)
}

/// Empties a slot, in bounded time. The deletion of what the object held is deferred.
pub fn delete(k: &impl CSpace, slot: Ref<Slot>) {
    let cap = slot.cap();
    match cap {
        Cap::Null => return,
        Cap::Reply { .. } => return ipc::drop_reply(k, slot),
        Cap::Frame { .. } => vspace::unmap(k, cap),
        _ => {}
    }
    let was_final = !matches!(cap, Cap::Frame { .. } | Cap::Untyped { .. }) && slot.is_final();
    // While the slot is full, so that the outer contexts are charged too.
    if IS_MCS && let Some(inner) = slot.inner_context() {
        accounting::stop(k, inner);
    }
    slot.clear();
    if let Some((thread, role)) = slot.holder() {
        slot_lost(k, thread, role);
    } else if let Some(operation) = slot.operation() {
        unbind(k, operation);
    } else if let Some((table, index)) = slot.sender_entry() {
        uintc::clear_entry(k, table, index);
    }
    if was_final {
        destroy(k, cap);
    }
}

/// Deletes the descendants of a capability.
pub fn revoke(k: &impl CSpace, slot: Ref<Slot>) -> Step {
    while let Some(child) = slot.first_child() {
        delete(k, child);
        preemption::point(k, Work::OBJECT)?;
    }
    Ok(())
}

/// Runs deletions for `caller`, and then what they deferred, in this attempt or in an earlier one
/// that was preempted.
pub fn deleting(k: &impl CSpace, caller: Ref<Thread>, deletions: impl FnOnce() -> Step) -> Step {
    let depth = k.capabilities().deferred.depth();
    let floor = depth.min(caller.deletion_floor.get() as usize);
    caller.deletion_floor.set(floor as u32);
    deletions().inspect_err(|_| leave_for_idle_core(k))?;
    finish_deferred(k, floor)?;
    caller.deletion_floor.set(NO_DELETION);
    Ok(())
}

/// Makes sure that no deleted object still lies in this memory. If one did, the request must run
/// again: the object may have held the last capability to something that the request has looked up.
#[inline]
pub fn finish_deletions_in(k: &impl CSpace, memory: &Range<usize>) -> Step {
    if k.capabilities().deferred.may_occupy(memory) {
        finish_deferred(k, 0)?;
        return Err(Preempted);
    }
    Ok(())
}

/// Stops an interrupt source from going anywhere, and deletes its copy of a notification capability.
pub fn clear_irq(k: &impl CSpace, irq: u8) {
    delete(k, irq::disconnect(k, irq));
}

/// Ends the thread's syscall buffer, if it has one. The end of its operations is deferred.
pub fn remove_buffer(k: &impl CSpace, owner: Ref<Thread>) {
    threads::remove_buffer(k, owner);
    k.capabilities().deferred.add_owner(owner);
}

/// Ends the waits that anyone's deletions have deferred. It deletes no capability.
pub fn end_deferred_waits(k: &impl CSpace) -> Step {
    finish_deferred(k, usize::MAX)
}

/// Does all that anyone's deletions have deferred.
pub fn finish_deletions(k: &impl CSpace) -> Step {
    let step = finish_deferred(k, 0);
    vspace::finish_shootdown(k);
    step
}

fn finish_deferred(k: &impl CSpace, floor: usize) -> Step {
    while let Some(piece) = k.capabilities().deferred.next(floor) {
        let mut work = Work::OBJECT;
        match piece {
            Piece::Slot(slot) if slot.is_empty() => work = Work::SKIP,
            Piece::Nothing => work = Work::SKIP,
            Piece::Slot(slot) => delete(k, slot),
            Piece::Waiter(waiter) => threads::interrupt(k, waiter),
            Piece::Operation(operation) => ipc::disown(k, operation),
        }
        preemption::point(k, work).inspect_err(|_| leave_for_idle_core(k))?;
    }
    Ok(())
}

/// There may be nobody to repeat a preempted request: a thread can delete itself.
fn leave_for_idle_core(k: &impl CSpace) {
    k.scheduler().leave_idle_work();
}

/// Makes a thread stop using what it had through one of its slots.
fn slot_lost(k: &impl CSpace, thread: Ref<Thread>, role: Role) {
    match role {
        Role::SharedContext if IS_MCS => binding::share(k, thread, None),
        Role::CSpace | Role::Reply | Role::FaultHandler | Role::SharedContext => {}
        Role::VSpace => {
            scheduler::evict(k, thread);
            thread.space.forget();
        }
        Role::IpcFrame => {
            thread.send_buffer.set(None);
            thread.receive_buffer.set(None);
        }
        Role::SyscallFrame => remove_buffer(k, thread),
    }
}

/// Cancels an operation, and takes its owner and its buffer away.
fn unbind(k: &impl CSpace, operation: Ref<Operation>) {
    ipc::disown(k, operation);
    operation.buffer.set(None);
    // A plain copy that was never mapped, so there is nothing more to undo.
    operation.frame_slot().clear();
}

fn destroy(k: &impl CSpace, last: Cap) {
    let deferred = &k.capabilities().deferred;
    match last {
        Cap::Endpoint { endpoint, .. } => deferred.add_queue(endpoint),
        Cap::Notification { notification, .. } => {
            if let Some(thread) = notification.bound.get() {
                ipc::unbind(thread);
            }
            if IS_MCS && let Some(context) = notification.context.get() {
                donation::unbind_notification(context);
            }
            deferred.add_queue(notification.part(|notification| &notification.queue));
        }
        Cap::CNode { .. } => deferred.add_slots(last.slots().expect("it is a CNode")),
        Cap::Thread(thread) => {
            threads::destroy(k, thread);
            remove_buffer(k, thread);
            if IS_MCS {
                reply_object::forget(thread);
                Role::OF_MCS
                    .into_iter()
                    .for_each(|role| delete(k, thread.slot(role)));
                binding::share(k, thread, None);
            }
            deferred.add_slots(thread.slots());
        }
        Cap::Operation(operation) => {
            unbind(k, operation);
            ipc::drop_reply(k, operation.reply_slot());
        }
        Cap::UintrReceiver(receiver) => {
            (receiver.thread.get()).inspect(|&thread| threads::detach(k, thread));
        }
        Cap::SenderTable(table) => {
            (table.thread.get()).inspect(|&thread| threads::detach(k, thread));
            deferred.add_slots(table.slots());
        }
        Cap::Table { .. } => vspace::delete_table(k, last),
        Cap::AsidPool { index, .. } => vspace::delete_pool(k, index.into()),
        Cap::IrqHandler(irq) => {
            clear_irq(k, irq);
            irq::remove_handler(k, irq);
        }
        Cap::SchedContext { context, .. } if IS_MCS => {
            (context.yielder.get()).inspect(|&yielder| binding::end_yield(k, yielder));
            donation::unbind_all(k, context);
            accounting::stop(k, context);
            // This recurses once for each level of nesting, of which there are few.
            delete(k, context.outer_slot());
        }
        Cap::ReplyObject { object, .. } if IS_MCS => reply_object::destroy(k, object),
        _ => {}
    }
}
