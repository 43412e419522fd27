//! The invocations of a thread.

use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, Reply, buffer, foreign, invalid_argument,
    registers, require, require_range,
};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, Thread};
use crate::smp::Smp;
use crate::{cspace, ipc, scheduler, threads};
use rel4_sys::error::KernelError;
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::label::Label;
use rel4_sys::message::IpcBuffer;
use rel4_sys::object::{Rights, TcbFlags};

pub fn invoke(k: &Kernel, call: &Invocation<'_>, label: Label, thread: Ref<Thread>) -> Outcome {
    match label {
        Label::TcbReadRegisters => return registers::read(k, call, thread),
        Label::TcbWriteRegisters => registers::write(k, call, thread)?,
        Label::TcbCopyRegisters => registers::copy(k, call, thread)?,
        Label::TcbConfigure | Label::TcbSetSpace | Label::TcbSetIpcBuffer => {
            configure(k, call, label, thread)?;
        }
        Label::TcbSetPriority => {
            let [priority] = call.words()?;
            scheduler::set_priority(k, thread, authorised(call, priority)?);
        }
        Label::TcbSetMcPriority => {
            let [limit] = call.words()?;
            thread.max_priority.set(authorised(call, limit)?);
        }
        Label::TcbSetSchedParams => {
            let [limit, priority] = call.words()?;
            let (limit, priority) = (authorised(call, limit)?, authorised(call, priority)?);
            thread.max_priority.set(limit);
            scheduler::set_priority(k, thread, priority);
        }
        Label::TcbSuspend => threads::suspend(k, thread),
        Label::TcbResume => threads::restart(k, thread),
        Label::TcbBindNotification => bind(call, thread)?,
        Label::TcbUnbindNotification => {
            require(thread.bound.get().is_some(), ILLEGAL)?;
            ipc::unbind(thread);
        }
        Label::TcbSetAffinity => {
            let [core] = call.words()?;
            let may_move = !thread.is_attached() || core == thread.core();
            require(k.cores().contains(&core) && may_move, ILLEGAL)?;
            scheduler::change_core(k, thread, core);
        }
        Label::TcbSetTlsBase => {
            let [base] = call.words()?;
            scheduler::evict(k, thread);
            thread.context.set_thread_pointer(base);
        }
        Label::TcbSetFlags => return set_flags(k, call, thread),
        Label::TcbSetSyscallBuffer => buffer::set(k, call, thread)?,
        Label::TcbDetachUintr => {
            require(thread.is_attached(), ILLEGAL)?;
            threads::detach(k, thread);
        }
        Label::TcbSetForeign => foreign::set(k, call, thread)?,
        Label::TcbReadContext => foreign::read_context(k, call, thread)?,
        Label::TcbWriteContext => foreign::write_context(k, call, thread)?,
        Label::TcbSyncInstructions => foreign::sync_instructions(k, thread),
        _ => return Err(ILLEGAL),
    }
    DONE
}

/// There is one domain, and every thread is in it.
pub fn set_domain(call: &Invocation<'_>) -> Outcome {
    let [domain] = call.words()?;
    require(domain == 0, invalid_argument(0))?;
    let [thread] = call.caps()?;
    require(matches!(thread.cap(), Cap::Thread(_)), invalid_argument(1))?;
    DONE
}

/// A priority that the authority given with the call may grant.
fn authorised(call: &Invocation<'_>, priority: usize) -> Result<u8, Failure> {
    require_range(
        priority,
        0,
        call.thread_argument()?.max_priority.get().into(),
    )?;
    Ok(priority as u8)
}

fn bind(call: &Invocation<'_>, thread: Ref<Thread>) -> Result<(), Failure> {
    let [slot] = call.caps()?;
    let Cap::Notification {
        rights,
        notification,
        ..
    } = slot.cap()
    else {
        return Err(ILLEGAL);
    };
    let is_free =
        notification.bound.get().is_none() && notification.queue.waiters.first().is_none();
    require(
        thread.bound.get().is_none() && rights.allow(Rights::READ) && is_free,
        ILLEGAL,
    )?;
    notification.bound.set(Some(thread));
    thread.bound.set(Some(notification));
    Ok(())
}

fn set_flags(k: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Outcome {
    let [clear, set] = call.words()?.map(TcbFlags::from_bits_truncate);
    let mut flags = TcbFlags::empty();
    flags.set(TcbFlags::FPU_DISABLED, thread.fpu_disabled.get());
    let flags = flags.difference(clear).union(set);
    scheduler::evict(k, thread);
    thread
        .fpu_disabled
        .set(flags.contains(TcbFlags::FPU_DISABLED));
    Ok(Reply::Word(flags.bits()))
}

/// A capability that is to be copied into a thread.
struct Grant {
    cap: Cap,
    source: Ref<Slot>,
}

impl Grant {
    fn of(source: Ref<Slot>) -> Result<Self, KernelError> {
        source.derive().map(|cap| Self { cap, source })
    }

    fn replace(self, k: &Kernel, slot: Ref<Slot>) {
        cspace::delete(k, slot);
        slot.insert_copy(self.cap, self.source);
    }
}

/// What SetSpace sets.
struct Spaces {
    fault_handler: usize,
    cspace: Grant,
    vspace: Grant,
}

impl Spaces {
    fn decode(call: &Invocation<'_>, thread: Ref<Thread>) -> Result<Self, Failure> {
        let [fault_handler, guard, _] = call.words()?;
        let [cspace, vspace] = call.caps()?;
        // As in seL4, the call must not start a long deletion: that of the thread's old CNode.
        require(
            thread.cspace().is_empty() || !thread.cspace().is_final(),
            ILLEGAL,
        )?;
        let mut cspace = Grant::of(cspace)?;
        if guard != 0 {
            cspace.cap = cspace.cap.mutated(guard).ok_or(ILLEGAL)?;
        }
        require(matches!(cspace.cap, Cap::CNode { .. }), ILLEGAL)?;
        let vspace = Grant::of(vspace)?;
        require(vspace.cap.space().is_some(), ILLEGAL)?;
        Ok(Self {
            fault_handler,
            cspace,
            vspace,
        })
    }

    fn install(self, k: &Kernel, thread: Ref<Thread>) {
        thread.fault_handler.set(self.fault_handler);
        self.cspace.replace(k, thread.slot(Role::CSpace));
        self.vspace.replace(k, thread.slot(Role::VSpace));
    }
}

/// What SetIPCBuffer sets: a frame and the buffer in it, or none.
struct IpcFrame(Option<(Grant, Ref<SharedIpcBuffer>)>);

impl IpcFrame {
    fn decode(address: usize, frame: Ref<Slot>) -> Result<Self, Failure> {
        if address == 0 {
            return Ok(Self(None));
        }
        let frame = Grant::of(frame)?;
        let buffer = memory::ipc_buffer(frame.cap, address).ok_or(ILLEGAL)?;
        let is_aligned = address.is_multiple_of(align_of::<IpcBuffer>());
        require(is_aligned, KernelError::AlignmentError)?;
        Ok(Self(Some((frame, buffer))))
    }

    fn install(self, k: &Kernel, thread: Ref<Thread>) {
        let slot = thread.slot(Role::IpcFrame);
        let Some((frame, buffer)) = self.0 else {
            return cspace::delete(k, slot);
        };
        frame.replace(k, slot);
        thread.use_ipc_buffer(buffer);
    }
}

fn configure(
    k: &Kernel,
    call: &Invocation<'_>,
    label: Label,
    thread: Ref<Thread>,
) -> Result<(), Failure> {
    let frame = match label {
        Label::TcbConfigure => Some((call.words::<4>()?[3], call.caps::<3>()?[2])),
        Label::TcbSetIpcBuffer => Some((call.words::<1>()?[0], call.caps::<1>()?[0])),
        _ => None,
    };
    let frame = frame
        .map(|(address, slot)| IpcFrame::decode(address, slot))
        .transpose()?;
    let spaces = (label != Label::TcbSetIpcBuffer)
        .then(|| Spaces::decode(call, thread))
        .transpose()?;
    if let Some(spaces) = spaces {
        spaces.install(k, thread);
    }
    if let Some(frame) = frame {
        frame.install(k, thread);
    }
    Ok(())
}
