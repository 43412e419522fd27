//! The invocations of a thread.

use super::{
    DONE, Failure, ILLEGAL, Invocation, Outcome, Reply, buffer, invalid_argument, registers,
    require, require_range,
};
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::context::SharedBuffer;
use crate::object::context::register::TP;
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, Thread};
use rel4_sys::error::KernelError;
use rel4_sys::label::Label;
use rel4_sys::object::{Rights, TcbFlags};

pub fn invoke(
    kernel: &Kernel,
    call: &Invocation<'_>,
    label: Label,
    thread: Ref<Thread>,
) -> Outcome {
    match label {
        Label::TcbReadRegisters => return registers::read(kernel, call, thread),
        Label::TcbWriteRegisters => registers::write(kernel, call, thread)?,
        Label::TcbCopyRegisters => registers::copy(kernel, call, thread)?,
        Label::TcbConfigure | Label::TcbSetSpace | Label::TcbSetIpcBuffer => {
            configure(kernel, call, label, thread)?;
        }
        Label::TcbSetPriority => {
            let [priority] = call.words()?;
            kernel.set_priority(thread, authorised(call, priority)?);
        }
        Label::TcbSetMcPriority => {
            let [limit] = call.words()?;
            thread.max_priority.set(authorised(call, limit)?);
        }
        Label::TcbSetSchedParams => {
            let [limit, priority] = call.words()?;
            let (limit, priority) = (authorised(call, limit)?, authorised(call, priority)?);
            thread.max_priority.set(limit);
            kernel.set_priority(thread, priority);
        }
        Label::TcbSuspend => kernel.suspend(thread),
        Label::TcbResume => kernel.restart(thread),
        Label::TcbBindNotification => bind(call, thread)?,
        Label::TcbUnbindNotification => {
            require(thread.bound.get().is_some(), ILLEGAL)?;
            kernel.unbind(thread);
        }
        Label::TcbSetAffinity => {
            let [core] = call.words()?;
            let may_move = thread.file.get().is_none() || core == thread.core.get().into();
            require(core < kernel.core_count() && may_move, ILLEGAL)?;
            kernel.migrate(thread, core as u8);
        }
        Label::TcbSetTlsBase => {
            let [base] = call.words()?;
            kernel.evict(thread);
            thread.context.set(TP, base);
        }
        Label::TcbSetFlags => return set_flags(kernel, call, thread),
        Label::TcbSetSyscallBuffer => buffer::set(kernel, call, thread)?,
        Label::TcbDetachUintr => {
            require(thread.file.get().is_some(), ILLEGAL)?;
            kernel.detach(thread);
        }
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
        notification.bound.get().is_none() && notification.waiters.threads.first().is_none();
    require(
        thread.bound.get().is_none() && rights.allow(Rights::READ) && is_free,
        ILLEGAL,
    )?;
    notification.bound.set(Some(thread));
    thread.bound.set(Some(notification));
    Ok(())
}

fn set_flags(kernel: &Kernel, call: &Invocation<'_>, thread: Ref<Thread>) -> Outcome {
    let [clear, set] = call.words()?.map(TcbFlags::from_bits_truncate);
    let mut flags = TcbFlags::empty();
    flags.set(TcbFlags::FPU_DISABLED, thread.fpu_disabled.get());
    let flags = flags.difference(clear).union(set);
    kernel.evict(thread);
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

    fn replace(self, kernel: &Kernel, slot: Ref<Slot>) {
        kernel.delete(slot);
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
    fn decode(call: &Invocation<'_>) -> Result<Self, Failure> {
        let [fault_handler, guard, _] = call.words()?;
        let [cspace, vspace] = call.caps()?;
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

    fn install(self, kernel: &Kernel, thread: Ref<Thread>) {
        thread.fault_handler.set(self.fault_handler);
        self.cspace.replace(kernel, thread.slot(Role::CSpace));
        self.vspace.replace(kernel, thread.slot(Role::VSpace));
    }
}

/// What SetIPCBuffer sets: a frame and the buffer in it, or none.
struct IpcFrame(Option<(Grant, Ref<SharedBuffer>)>);

impl IpcFrame {
    fn decode(address: usize, frame: Ref<Slot>) -> Result<Self, Failure> {
        if address == 0 {
            return Ok(Self(None));
        }
        let frame = Grant::of(frame)?;
        let buffer = memory::ipc_buffer(frame.cap, address).ok_or(ILLEGAL)?;
        let is_aligned = address.is_multiple_of(align_of::<SharedBuffer>());
        require(is_aligned, KernelError::AlignmentError)?;
        Ok(Self(Some((frame, buffer))))
    }

    fn install(self, kernel: &Kernel, thread: Ref<Thread>) {
        let slot = thread.slot(Role::IpcFrame);
        let Some((frame, buffer)) = self.0 else {
            return kernel.delete(slot);
        };
        frame.replace(kernel, slot);
        thread.use_ipc_buffer(buffer);
    }
}

fn configure(
    kernel: &Kernel,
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
        .then(|| Spaces::decode(call))
        .transpose()?;
    let step = kernel.deleting(call.caller, || {
        if let Some(spaces) = spaces {
            spaces.install(kernel, thread);
        }
        if let Some(frame) = frame {
            frame.install(kernel, thread);
        }
        Ok(())
    });
    // Run again in a new CSpace, the call would mean something else. The caller's next deletion
    // finishes that of its old one.
    if thread != call.caller {
        step?;
    }
    Ok(())
}
