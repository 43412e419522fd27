//! Starting, stopping and changing threads, and ending what a thread has in each subsystem.

use crate::abi::IS_MCS;
use crate::ipc::{self, Ipc};
use crate::irq::{self, Irq};
use crate::object::queue::WaitQueue;
use crate::object::reference::Ref;
use crate::object::thread::{Role, State, Thread, Worker};
use crate::object::waiter::{Object, Waiter};
use crate::scheduler::preemption::{self, Step, Work};
use crate::scheduler::{self, Scheduling, binding, sleep, worker};
use crate::uintr;
use rel4_sys::extension::operation::Status;

/// Stops a thread. If it was blocked, it will repeat the instruction that blocked it.
pub fn suspend(k: &impl Ipc, thread: Ref<Thread>) {
    if thread.is_runnable() {
        scheduler::unschedule(k, thread);
    } else if thread.is_blocked() {
        ipc::stop_waiting(k, thread);
        thread.context.rewind();
    }
    if IS_MCS {
        binding::cancel_yield(thread);
    }
    thread.fault.set(None);
    thread.buffer.user.set(None);
    thread.state.set(State::Inactive);
}

/// Makes a stopped thread run, and a blocked one repeat the instruction that blocked it.
pub fn restart(k: &impl Ipc, thread: Ref<Thread>) {
    if !thread.is_runnable() {
        suspend(k, thread);
        scheduler::resume(k, thread);
    }
}

/// Under MCS, gives a new thread the ABI of its maker, and the time that this shares.
pub fn inherit(thread: Ref<Thread>, maker: Ref<Thread>) {
    thread.mcs.has_mcs_abi.set(maker.uses_mcs_abi());
    let source = maker.slot(Role::SharedContext);
    if let Some(context) = source.cap().sched_context() {
        (thread.slot(Role::SharedContext)).insert_copy(source.cap(), source);
        thread.mcs.sched_context.set(Some(context));
        thread.mcs.shares_context.set(true);
    }
}

pub fn set_priority(k: &impl Ipc, thread: Ref<Thread>, priority: u8) {
    scheduler::set_priority(k, thread, priority);
    if IS_MCS {
        ipc::reorder(k, thread);
    }
}

/// Ends a wait whose endpoint or notification has dismissed it.
pub fn interrupt(k: &impl Ipc, waiter: Ref<Waiter>) {
    match waiter.object() {
        // MCS does not repeat a fault whose handler has gone.
        Object::Thread(thread) if thread.uses_mcs_abi() && thread.fault.get().is_some() => {
            suspend(k, thread)
        }
        Object::Thread(thread) => restart(k, thread),
        Object::Operation(operation) => ipc::cancel(k, operation, Status::Interrupted),
    }
}

/// Interrupts the senders with this badge that wait on the endpoint. Someone else's preempted request
/// of this kind is finished first.
pub fn cancel_badged_sends(
    k: &impl Ipc,
    caller: Ref<Thread>,
    endpoint: Ref<WaitQueue>,
    badge: usize,
) -> Step {
    if !k.cancellation().belongs_to(caller, endpoint, badge) {
        finish_cancellation(k)?;
        k.cancellation().start(caller, endpoint, badge);
    }
    finish_cancellation(k)
}

fn finish_cancellation(k: &impl Ipc) -> Step {
    while let Some((sender, has_badge)) = k.cancellation().advance() {
        let mut work = Work::SKIP;
        if has_badge {
            interrupt(k, sender);
            work = Work::OBJECT;
        }
        if !k.cancellation().is_finished() {
            preemption::point(k, work)?;
        }
    }
    Ok(())
}

/// Frees the thread's interrupt file or its receiver, if it has one.
pub fn detach(k: &impl Irq, thread: Ref<Thread>) {
    if !thread.is_attached() {
        return;
    }
    scheduler::evict(k, thread);
    if thread.state.get() == State::AwaitingInterrupt {
        sleep::end(k, thread);
    }
    irq::remove_routes(k, thread);
    uintr::release(k, thread);
}

/// Ends the thread's syscall buffer, if it has one. The caller sees to the thread's operations.
pub fn remove_buffer(k: &impl Scheduling, owner: Ref<Thread>) {
    worker::unqueue(k, owner);
    owner.buffer.worker.set(Worker::Unqueued);
    owner.buffer.user.set(None);
    owner.buffer.drop_rings();
    owner.buffer.completions.set(None);
    // These are plain copies that were never mapped, so there is nothing more to undo.
    owner.buffer_frames().for_each(Ref::clear);
}

/// Takes a thread whose last capability is gone out of every subsystem but that of its buffer.
pub fn destroy(k: &(impl Ipc + Irq), thread: Ref<Thread>) {
    suspend(k, thread);
    ipc::unbind(thread);
    detach(k, thread);
}
