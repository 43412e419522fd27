//! Giving a thread its spaces, its IPC buffer and its handlers.

use super::{Failure, ILLEGAL, Invocation, invalid_cap, require};
use crate::abi::IS_MCS;
use crate::cspace;
use crate::ipc::fault;
use crate::kernel::Kernel;
use crate::object::cap::Cap;
use crate::object::memory;
use crate::object::reference::Ref;
use crate::object::slot::Slot;
use crate::object::thread::{Role, Thread};
use rel4_sys::error::KernelError;
use rel4_sys::extension::operation::SharedIpcBuffer;
use rel4_sys::label::Label;
use rel4_sys::message::IpcBuffer;

/// A capability that is to be copied into a thread.
pub struct Grant {
    cap: Cap,
    source: Ref<Slot>,
}

impl Grant {
    pub fn of(source: Ref<Slot>) -> Result<Self, KernelError> {
        source.derive().map(|cap| Self { cap, source })
    }

    pub fn replace(self, k: &Kernel, slot: Ref<Slot>) {
        cspace::delete(k, slot);
        slot.insert_copy(self.cap, self.source);
    }
}

/// Where a thread's faults or timeouts go.
pub enum Handler {
    /// An address in its own CSpace, as without MCS.
    Address(usize),
    Capability(Grant),
}

impl Handler {
    pub const NONE: Self = Self::Address(0);

    /// The one in the extra capability of this number, as with MCS.
    pub fn decode(source: Ref<Slot>, number: usize) -> Result<Self, Failure> {
        if source.is_empty() {
            return Ok(Self::NONE);
        }
        require(fault::callable(source.cap()).is_some(), invalid_cap(number))?;
        Ok(Self::Capability(Grant::of(source)?))
    }

    pub fn install(self, k: &Kernel, thread: Ref<Thread>, role: Role) {
        if role == Role::FaultHandler {
            let address = if let Self::Address(address) = self {
                address
            } else {
                0
            };
            thread.fault_handler.set(address);
        }
        if !IS_MCS {
            return;
        }
        let had_one = !thread.slot(role).is_empty();
        match self {
            Self::Address(_) => cspace::delete(k, thread.slot(role)),
            Self::Capability(grant) => grant.replace(k, thread.slot(role)),
        }
        if had_one {
            // It may have been the endpoint's last capability. If preempted, the next deletion goes on.
            _ = cspace::end_deferred_waits(k);
        }
    }
}

/// A thread's two spaces.
struct Spaces {
    cspace: Grant,
    vspace: Grant,
}

impl Spaces {
    fn decode(
        thread: Ref<Thread>,
        guard: usize,
        [cspace, vspace]: [Ref<Slot>; 2],
    ) -> Result<Self, Failure> {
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
        Ok(Self { cspace, vspace })
    }

    fn install(self, k: &Kernel, thread: Ref<Thread>) {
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

/// Configure, SetSpace or SetIPCBuffer. MCS has taken the fault handler out of the words of the first two.
pub fn configure(
    k: &Kernel,
    call: &Invocation<'_>,
    label: Label,
    thread: Ref<Thread>,
) -> Result<(), Failure> {
    let is_mcs = call.caller.uses_mcs_abi();
    let frame = match label {
        Label::TcbConfigure if is_mcs => Some((call.words::<3>()?[2], call.caps::<3>()?[2])),
        Label::TcbConfigure => Some((call.words::<4>()?[3], call.caps::<3>()?[2])),
        Label::TcbSetIpcBuffer => Some((call.words::<1>()?[0], call.caps::<1>()?[0])),
        _ => None,
    };
    let frame = frame
        .map(|(address, slot)| IpcFrame::decode(address, slot))
        .transpose()?;
    if label != Label::TcbSetIpcBuffer {
        let (spaces, handler) = if !is_mcs {
            let [address, guard, _] = call.words()?;
            (
                Spaces::decode(thread, guard, call.caps()?)?,
                Some(Handler::Address(address)),
            )
        } else if label == Label::TcbSetSpace {
            let ([guard, _], [handler, cspace, vspace]) = (call.words()?, call.caps()?);
            (
                Spaces::decode(thread, guard, [cspace, vspace])?,
                Some(Handler::decode(handler, 1)?),
            )
        } else {
            (
                Spaces::decode(thread, call.words::<1>()?[0], call.caps()?)?,
                None,
            )
        };
        spaces.install(k, thread);
        if let Some(handler) = handler {
            handler.install(k, thread, Role::FaultHandler);
        }
    }
    if let Some(frame) = frame {
        frame.install(k, thread);
    }
    Ok(())
}
