//! The invocations on threads.
//!
//! Those that do not fit a ring entry, that may stop or move the calling thread, or whose outcome the
//! SDK must record, trap behind their `async fn`.

use super::{
    CNode, Capability, CopyFlags, DomainSet, Frame, Notification, Tcb, TcbFlags, UserContext,
    VSpace, by_trap, invocations,
};
use crate::Result;
use crate::base::slots::Filling;
use crate::syscall::{self, Prepare, direct};
use rel4_sys::label::Label;
use rel4_sys::message::{CONTEXT_WORDS, MessageInfo};
use rel4_sys::syscall::Syscall;

/// Where a thread finds its capabilities and its memory, and where its faults go.
#[derive(Clone, Copy, Debug)]
pub struct Spaces {
    /// The address of its fault endpoint in `cspace`, or 0.
    pub fault_endpoint: usize,
    /// The root of its CSpace.
    pub cspace: CNode,
    /// A new [guard](super::cnode_guard) for that root, or 0 to keep it.
    pub cspace_guard: usize,
    /// Its address space.
    pub vspace: VSpace,
}

/// A thread may suspend itself.
#[derive(Clone, Copy)]
struct BeforeBlocking;

impl Prepare for BeforeBlocking {
    fn prepare(self, _: usize, _: &[usize], _: &[usize]) -> Result<Filling> {
        syscall::before_blocking();
        Ok(Filling::default())
    }
}

impl Tcb {
    invocations! {
        /// `seL4_TCB_Configure`: sets the spaces and the IPC buffer.
        ///
        /// # Safety
        /// The SDK does not run the thread.
        [unsafe] tcb_configure / tcb_configure_blocking(self, spaces: Spaces, buffer_address: usize, buffer: Frame) =
            self, TcbConfigure, [spaces.cspace.cptr(), spaces.vspace.cptr(), buffer.cptr()],
            [spaces.fault_endpoint, spaces.cspace_guard, 0, buffer_address],
            uses [self, spaces.cspace, spaces.vspace, buffer];

        /// `seL4_TCB_SetSpace`.
        ///
        /// # Safety
        /// If the SDK runs the thread, only the fault endpoint changes.
        [unsafe] tcb_set_space / tcb_set_space_blocking(self, spaces: Spaces) =
            self, TcbSetSpace, [spaces.cspace.cptr(), spaces.vspace.cptr()], [spaces.fault_endpoint, spaces.cspace_guard, 0],
            uses [self, spaces.cspace, spaces.vspace];

        /// `seL4_TCB_SetIPCBuffer`. Address 0 removes the buffer.
        ///
        /// # Safety
        /// The SDK does not run the thread, and no reference into that part of the frame is in use.
        [unsafe] tcb_set_ipc_buffer / tcb_set_ipc_buffer_blocking(self, address: usize, frame: Frame) =
            self, TcbSetIpcBuffer, [frame.cptr()], [address],
            uses [self, frame];

        /// `seL4_TCB_SetTLSBase`: sets `tp`.
        ///
        /// # Safety
        /// The SDK, which keeps its own pointer there, does not run the thread.
        [unsafe] tcb_set_tls_base / tcb_set_tls_base_blocking(self, base: usize) = self, TcbSetTlsBase, [], [base],
            uses [self];

        /// `seL4_TCB_CopyRegisters`: copies the registers of `source` to this thread.
        ///
        /// # Safety
        /// As for [`tcb_write_registers`](Self::tcb_write_registers).
        [unsafe] tcb_copy_registers / tcb_copy_registers_blocking(self, source: Tcb, flags: CopyFlags) by Trap =
            self, TcbCopyRegisters, [source.cptr()], [flags.bits()],
            uses [self, source];

        /// `seL4_TCB_SetPriority`, up to the maximum controlled priority of `authority`. It replaces a
        /// priority that the thread has inherited. For a lock to restore it later, use the handle from
        /// [`thread::tcb`](crate::thread::tcb) or a `JoinHandle`, and not a copy.
        tcb_set_priority / tcb_set_priority_blocking(self, authority: Tcb, priority: u8) by Trap =
            self, TcbSetPriority, [authority.cptr()], [priority.into()],
            uses [self, authority], move |_| self.key().set_thread_priority(priority);

        /// `seL4_TCB_SetMCPriority`: sets the maximum controlled priority.
        tcb_set_mc_priority / tcb_set_mc_priority_blocking(self, authority: Tcb, max_priority: u8) =
            self, TcbSetMcPriority, [authority.cptr()], [max_priority.into()],
            uses [self, authority];

        /// `seL4_TCB_SetSchedParams`: sets both.
        tcb_set_sched_params / tcb_set_sched_params_blocking(self, authority: Tcb, max_priority: u8, priority: u8) by Trap =
            self, TcbSetSchedParams, [authority.cptr()], [max_priority.into(), priority.into()],
            uses [self, authority], move |_| self.key().set_thread_priority(priority);

        /// `seL4_TCB_Suspend`.
        tcb_suspend / tcb_suspend_blocking(self) by Trap = self, TcbSuspend, [], [],
            uses [self] then BeforeBlocking;

        /// `seL4_TCB_Resume`.
        tcb_resume / tcb_resume_blocking(self) = self, TcbResume, [], [],
            uses [self];

        /// `seL4_TCB_BindNotification`. A thread with a runtime has one already.
        tcb_bind_notification / tcb_bind_notification_blocking(self, notification: Notification) =
            self, TcbBindNotification, [notification.cptr()], [],
            uses [self, notification];

        /// `seL4_TCB_UnbindNotification`. A thread with a runtime never wakes again without its own.
        tcb_unbind_notification / tcb_unbind_notification_blocking(self) = self, TcbUnbindNotification, [], [],
            uses [self];

        /// `seL4_TCB_SetAffinity`: moves the thread to a core.
        tcb_set_affinity / tcb_set_affinity_blocking(self, core: usize) by Trap = self, TcbSetAffinity, [], [core],
            uses [self];

        /// `seL4_TCB_SetFlags`. Returns the new flags.
        tcb_set_flags / tcb_set_flags_blocking(self, clear: TcbFlags, set: TcbFlags) -> TcbFlags =
            self, TcbSetFlags, [], [clear.bits(), set.bits()],
            uses [self], TcbFlags::from_bits_truncate;

        /// Our extension: frees the thread's guest file or its receiver. A runtime that uses the file
        /// faults, and one that uses the receiver loses signals.
        tcb_detach_uintr / tcb_detach_uintr_blocking(self) by Trap = self, TcbDetachUintr, [], [],
            uses [self];
    }

    /// `seL4_TCB_ReadRegisters`, after suspending the thread if asked to.
    pub async fn tcb_read_registers(self, suspend: bool) -> Result<UserContext> {
        by_trap(|| self.tcb_read_registers_blocking(suspend)).await
    }

    /// The blocking twin of [`tcb_read_registers`](Self::tcb_read_registers).
    pub fn tcb_read_registers_blocking(self, suspend: bool) -> Result<UserContext> {
        syscall::drain();
        let info = MessageInfo::new(Label::TcbReadRegisters as usize, 0, 2);
        let (_pinned, words) = (self.key().pin()?, [suspend.into(), CONTEXT_WORDS]);
        // SAFETY: the pinned slot holds a TCB or nothing, and reading registers changes no memory.
        let reply = unsafe { direct::exchange(Syscall::Call, self.cptr(), info, &[], &words) };
        if reply.info.label() != 0 {
            return Err(direct::error_in(&reply).into());
        }
        let mut words = [0; CONTEXT_WORDS];
        direct::received(&reply, &mut words);
        Ok(UserContext::from_words(words))
    }

    /// `seL4_TCB_WriteRegisters`, and resumes the thread if asked to.
    ///
    /// # Safety
    /// If the thread shares this address space, it can run soundly from these registers.
    pub async unsafe fn tcb_write_registers(
        self,
        resume: bool,
        registers: &UserContext,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        by_trap(|| unsafe { self.tcb_write_registers_blocking(resume, registers) }).await
    }

    /// The blocking twin of [`tcb_write_registers`](Self::tcb_write_registers).
    ///
    /// # Safety
    /// It is `unsafe` for the same reason.
    pub unsafe fn tcb_write_registers_blocking(
        self,
        resume: bool,
        registers: &UserContext,
    ) -> Result<()> {
        let mut words = [0; 2 + CONTEXT_WORDS];
        words[..2].copy_from_slice(&[resume.into(), CONTEXT_WORDS]);
        words[2..].copy_from_slice(&registers.to_words());
        let write = invocations!(@request self, TcbWriteRegisters, [], words, [self]);
        write.trap().map(drop)
    }
}

impl DomainSet {
    invocations! {
        /// `seL4_DomainSet_Set`. Our kernel has only domain 0.
        domain_set / domain_set_blocking(self, domain: u8, thread: Tcb) = self, DomainSet, [thread.cptr()], [domain.into()],
            uses [self, thread];

        /// `seL4_DomainSet_ScheduleConfigure`: sets an entry of the domain schedule. Our kernel has none.
        domain_schedule_configure / domain_schedule_configure_blocking(self, entry: usize, domain: u8, duration: u64) =
            self, DomainScheduleConfigure, [], [entry, domain.into(), duration as usize],
            uses [self];

        /// `seL4_DomainSet_ScheduleSetStart`: sets the entry at which the domain schedule starts.
        domain_schedule_set_start / domain_schedule_set_start_blocking(self, entry: usize) =
            self, DomainScheduleSetStart, [], [entry],
            uses [self];
    }
}
